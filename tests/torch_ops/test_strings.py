"""Tensors of strings."""

import ast

import numpy as np
import pytest
from single import Given, check, integers, single, words
from support import assert_matches_ort, parse

import unonnx
from unonnx.pipeline import Settings, compile_model

GRID = Given(words([["b", "", "ä"], ["a", "b", "c"]]), "rows")


def test_moving_and_comparing():
    check("Transpose", GRID)
    check("Concat", GRID, words([["x", "y", "z"]]), axis=0)
    check("Gather", GRID, [-1, 0], axis=1)
    check("Slice", GRID, [0], [0], [0])
    check("Tile", GRID, [2, 1])
    check("Where", Given([True, False, True]), GRID, words("other"))
    check("Equal", GRID, words(["b", "b", "c"]))
    check("Unique", GRID, outputs=4)
    check("Shape", GRID)
    check("Gather", words(["a", "b"]), Given(1))


def test_casts():
    check("Cast", Given(np.float32([0.1, -3, 1e20, 314.15926, np.inf, -np.inf, np.nan])), to=8)
    check("Cast", Given(np.array([2**62 + 1, -7])), to=8)
    check("Cast", Given(np.array([np.pi, 1e-300])), to=8)
    check("Cast", Given(np.array([True, False])), to=8)
    check("Cast", Given(words(["1e-5", "+INF", "-inf", "NaN", "3"])), to=1)
    check("Cast", Given(words([str(2**62 + 1), "-7", "100.5"])), to=7)
    check("Cast", Given(words([str(2**64 - 1)])), to=13)


def test_splitting():
    texts = Given(words([[" a  b\tc ", ""], ["a,b,,c", "no"]]))
    for attributes in (
        {},
        {"maxsplit": 1},
        {"maxsplit": 0},
        {"delimiter": ","},
        {"delimiter": ",", "maxsplit": 2},
    ):
        check("StringSplit", texts, outputs=2, **attributes)
    for attributes in ({"tokenexp": "[a-c]+"}, {"separators": [" ", ",+"]}, {"separators": [""]}):
        check("com.microsoft.Tokenizer", texts, mincharnum=1, pad_value="#", mark=1, **attributes)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams(mode):
    pool = {
        "pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 2],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [4, 0, 2, 1, 3],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    for shape in ((3, 20), (2,)):
        tokens = Given(integers(0, 4, *shape), *"ab"[: len(shape)])
        check("TfIdfVectorizer", tokens, mode=mode, weights=[0.5, 1.5, 2.0, 3.0, 4.0], **pool, **lengths)


@pytest.mark.parametrize("pattern", [r"[[:alpha:]]+", r"\pL", "a{,2}", "(", r"(a)\1"])
def test_patterns_that_python_reads_otherwise_are_refused(pattern):
    with pytest.raises(unonnx.UnsupportedError, match="pattern"):
        unonnx.to_torch(single("RegexFullMatch", GRID, pattern=pattern)[0])


def test_plain_lists_serve_and_numpy_is_not_needed():
    model = parse(
        """g (string[n, 1] x) => (string[n] y) {
            shape = Shape<end = 1>(x)
            flat = Reshape(x, shape)
            y = StringConcat(flat, mark)
        }""",
        mark=words("!"),
    )
    assert_matches_ort(model, {"x": words([["a"], ["b"]])}, {"x": np.empty((0, 1), object)})
    assert unonnx.to_torch(model)([["a"], ["b"]]) == ["a!", "b!"]
    for source in compile_model(model, Settings())[1].files.values():
        assert not any(isinstance(n, ast.alias) and "numpy" in n.name for n in ast.walk(ast.parse(source)))

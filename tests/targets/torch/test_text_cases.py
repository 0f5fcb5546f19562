"""Small text models that are easy to get wrong.

The first comment of each says what must hold. A `# feed:` line is one set of inputs, in which
"shape" asks for seeded random data and "value" gives the data. An `# odd feed:` breaks what the file
declares, so an error that names an input is as good as the right answer. With `, by sample`, the
right answer is that of each sample alone.
"""

import pytest
from support.cases import ODD_CASES, PLAIN_CASES, odd_feeds, read_case
from support.oracle import assert_matches_ort, assert_same, run_ort

from unonnx import UnsupportedError, backend


@pytest.mark.parametrize("path", PLAIN_CASES, ids=lambda path: path.stem)
def test_matches_onnx_runtime(path):
    model, feeds = read_case(path)
    assert_matches_ort(model, *feeds)


@pytest.mark.parametrize("path", PLAIN_CASES, ids=lambda path: path.stem)
def test_matches_onnx_runtime_unsimplified_and_flat(path):
    model, feeds = read_case(path)
    prepared = backend.prepare(model, simplify=False, flat=True)
    for feed in feeds:
        assert_same(list(prepared.run(feed)), run_ort(model, feed))


@pytest.mark.parametrize("simplify", [True, False])
@pytest.mark.parametrize("path", ODD_CASES, ids=lambda path: path.stem)
def test_an_odd_feed_gives_the_right_answer_or_names_an_input(path, simplify):
    model, feeds = read_case(path)
    try:
        prepared = backend.prepare(model, simplify=simplify)
    except UnsupportedError as error:  # a model with none but odd feeds may be refused
        assert not feeds and "node" in str(error)
        return
    for feed, want in odd_feeds(path):
        try:
            got = prepared.run(feed)
        except AssertionError as error:
            assert any(name in str(error) for name in feed)
        else:
            assert_same(list(got), want)

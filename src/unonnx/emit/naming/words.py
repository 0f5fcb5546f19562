"""The words in an author's names for layers, which may also name what those layers give."""

from __future__ import annotations

import re
from functools import lru_cache

from unonnx.emit.syntax.identifiers import identifier, singular, snake_case
from unonnx.ir.ops.traits import named

_MAKING = named(
    "conv dense fc head linear proj projection projections pred predictor to"
)  # `gate_proj` gives a gate
_RESULTS = named("bias emb encoding identity shortcut")
# These say where a layer is, or how it is built.
_PLACES = named(
    """attn block down dw dwconv exp expand final first fuse fusion hidden in init inner input last layer mlp
    norm out output point post pre pw pwl reduce reparam res second sep stem"""
)
_SPELLED_OUT = {"q": "query", "k": "key", "v": "value", "res": "residual", "var": "variance"}
_PARTS = named("gate key mean query residual scale shift skip std up value variance")
_MODULES = named("attention block branch cell conv decoder encoder flow head layer level norm stage unit")
_WORD = re.compile(r"[a-z]0|(?=[a-z]*[aeiouy])[a-z]{2,}")
_LONGEST = 20  # characters


def _words(name: str) -> list[str]:
    """Less the numbers that tell layers apart. `F0` is a word."""
    words = snake_case(identifier(name, "layer")).split("_")
    return [bare for word in words if (bare := re.sub(r"(?<!^[a-z])\d+$|(?<=^[a-z])[1-9]\d*$", "", word))]


@lru_cache(4096)
def result_noun(layer: str) -> str:
    """What a layer of this name gives, if the name says so."""
    words = _words(layer)
    own = [word for word in words if word not in _MAKING]
    if own in (["q"], ["k"], ["v"], ["wq"], ["wk"], ["wv"], ["query"], ["key"], ["value"]):
        return _SPELLED_OUT.get(own[0][-1], own[0])
    own = ["emb" if word.startswith("embed") else word for word in own]
    if not own or len(noun := "_".join(own)) > _LONGEST or not noun[0].isalpha():
        return ""
    if own[-1] in _RESULTS:
        return noun
    is_letter = len(noun) == 1 and layer[0].isupper()  # as in a formula, unlike the `c` of `c_proj`
    is_telling = _PLACES.isdisjoint(own) and all(map(_WORD.fullmatch, own))
    return noun if (is_telling or is_letter) and len(own) < len(words) else ""


def output_of(layer: str) -> str:
    stem = re.sub(r"_\d+$", "", snake_case(identifier(layer, "layer")))
    return f"{stem}_out" if 1 < len(stem) <= _LONGEST and not stem.endswith(("out", "output")) else ""


def part_nouns(layer: str) -> list[str]:
    """What a layer such as `qkv` or `gate_up_proj` gives side by side."""
    words = [word for word in _words(layer) if word not in _MAKING | {"layer", "layers"}]
    letters = re.fullmatch("w?(qkv|kv|qk)", "".join(words))
    nouns = [_SPELLED_OUT.get(word, word) for word in (letters[1] if letters else words)]
    return nouns if _PARTS.issuperset(nouns) else []


def item_name(modules: str, *, is_alone: bool) -> str:
    """What a loop calls each item of this list. `is_alone` if it runs over no other list of modules."""
    text = snake_case(modules)
    words = [re.fullmatch(r"(.*?)(\d*)", word) for word in text.split("_")]
    items = [(singular(word[1]), word[2]) for word in words if word]
    name = "_".join(map("".join, items))
    is_noun = name != text or (items[-1][0] in _MODULES and not items[-1][1])
    return name if len(name) > 1 and (is_noun or not is_alone) else "block"

"""What kind of block a module is, told from the operators that it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from unonnx.ir.graph import Node
from unonnx.ir.ops.signatures import ATTENTION, LINEAR
from unonnx.ir.ops.traits import FEATURE_NORMS, POOLS, VIEWS
from unonnx.structure.tree import Function, Member

_NORMS = FEATURE_NORMS | {"BatchNormalization", "GroupNormalization", "InstanceNormalization"}
_LAYER_WORDS = {
    "Conv": "Conv", "ConvTranspose": "Deconv", LINEAR: "Linear", "MaxPool": "Pool", "AveragePool": "Pool",
    "LSTM": "Lstm", "GRU": "Gru", "Resize": "Upsample", **dict.fromkeys(_NORMS, "Norm"),
}  # fmt: skip
_ACTIVATION_WORDS = {
    "Relu": "Relu", "LeakyRelu": "Relu", "PRelu": "Relu", "Clip": "Clip", "Gelu": "Gelu", "Swish": "Silu",
    "HardSwish": "Hardswish", "Sigmoid": "Sigmoid", "Tanh": "Tanh", "Mish": "Mish", "Elu": "Elu",
}  # fmt: skip
_SMALL_KINDS: dict[tuple[str, ...], str] = {
    ("Concat",): "Concat",
    ("Mul",): "Scale",
    ("Mul", "Add"): "Affine",
}
_UNSPOKEN = VIEWS | {"Pad", "Dropout", "Cast"}
_COUNTS = ("Two", "Three", "Four", "Five")
_LONGEST_CHAIN = 4
_LARGEST_WITH_TRAITS = 250  # nodes; a larger module does a little of everything


class Anatomy:
    def __init__(self, module: Member) -> None:
        self.module = module
        self.nodes = list(_nodes(module.functions[0])) if module.functions else []
        self.ops = Counter(node.op for node in self.nodes)
        self.convolutions = [node for node in self.nodes if node.op == "Conv" and not _is_pooled(node)]

    @cached_property
    def chain(self) -> list[str]:
        """A word for each step, if the module is a short chain of layers and activations."""
        words = [
            (_LAYER_WORDS | _ACTIVATION_WORDS).get(n.op, "") for n in self.nodes if n.op not in _UNSPOKEN
        ]
        is_chain = 0 < len(words) <= _LONGEST_CHAIN and all(words) and len(set(words)) == len(words)
        return words if is_chain else []

    @property
    def attends(self) -> bool:
        is_spelled_out = self.ops["Softmax"] > 0 and self.ops["MatMul"] > 1
        return is_spelled_out or any(self.ops[op] for op in (ATTENTION, "Attention"))

    @property
    def norms(self) -> int:
        return sum(self.ops[op] for op in _NORMS)

    @property
    def is_residual(self) -> bool:
        return any(map(_adds_residual, self.nodes))

    @property
    def is_strided(self) -> bool:
        strides = (node.attribute("strides") for node in self.nodes if node.op == "Conv" or node.op in POOLS)
        return any(max(stride or (1,)) > 1 for stride in strides)

    @property
    def joins(self) -> bool:
        """Whether it concatenates, and not just inside the layers of a residual branch."""
        own = [step for step in self.module.functions[0].steps if isinstance(step, Node)]
        return self.ops["Concat"] > 0 and (
            any(n.op == "Concat" for n in own) or not any(map(_adds_residual, own))
        )

    @property
    def is_dense(self) -> bool:
        """Whether each of its own concatenations adds to the one before."""
        joins = [s for s in self.module.functions[0].steps if isinstance(s, Node) and s.op == "Concat"]
        grows = (
            after.operands[:-1] in (before.operands, [before.output]) for before, after in pairwise(joins)
        )
        return len(joins) > 2 and all(grows)

    @property
    def scales(self) -> int:
        """The number of sizes of feature map that it returns, if it passes data between sizes."""
        if not self.module.functions or not self.ops["Resize"] + self.ops["ConvTranspose"]:
            return 0
        shapes = (value.shape or () for value in self.module.functions[0].outputs)
        return len({shape[2:] for shape in shapes if len(shape) == 4})

    @property
    def holds_blocks(self) -> bool:
        """Whether it has a list of modules that are more than a layer or two each."""
        lists = (child for child in self.module.children.values() if child.is_list)
        items = (item for held in lists for item in held.children.values() if item.functions)
        return any(_layer_count(item) > 2 for item in items)

    def has(self, word: str) -> bool:
        """Whether one of its operators goes by this word."""
        return any((_LAYER_WORDS | _ACTIVATION_WORDS).get(op, "").lower() == word for op in self.ops)

    def kind(self) -> str:
        if not self.module.functions:
            return "Weights"
        if found := _SMALL_KINDS.get(tuple(node.op for node in self.nodes[:3])):
            return found if found == "Concat" or self.module.parameter_count else ""
        steps = self.module.functions[0].steps
        if all(isinstance(s, Function) and _layer_count(s.module) > 2 for s in steps) and not self.attends:
            return "Stage"
        layers = self.ops["Conv"] + self.ops[LINEAR]
        pools = self.ops["ReduceMean"] + self.ops["GlobalAveragePool"]
        gates = self.ops["Sigmoid"] + self.ops["HardSigmoid"] + self.ops["Clip"]
        if layers in (1, 2) and pools == 1 and gates and self.nodes[-1].op == "Mul":
            return "SqueezeExcite"
        if self.ops["Softmax"] + self.ops[ATTENTION] + self.ops["Attention"] == 1 and self.attends:
            has_mlp = self.norms > 1 or any(
                op in _ACTIVATION_WORDS.keys() - {"Tanh", "Clip"} for op in self.ops
            )
            return "TransformerBlock" if has_mlp and self.is_residual else "Attention"
        if not self.convolutions:
            return self._dense_kind()
        if self.attends and self.is_residual and list(map(_letter, self.convolutions)) == ["p", "p"]:
            return "SpatialTransformer"
        if self.is_dense:
            return "DenseBlock"
        if self.scales > 1:
            return "FusionBlock"
        if self.attends or len(self.convolutions) > 12:
            return ""
        return self._convolutional_kind()

    def _dense_kind(self) -> str:
        linears, is_active = self.ops[LINEAR], any(op in _ACTIVATION_WORDS for op in self.ops)
        if self.norms == 1 and not is_active and linears < 2 and not self.is_residual:
            return "AdaptiveNorm" if linears and self.ops["Mul"] else "" if linears else "Norm"
        if linears == 1 and is_active and self.ops["Split"] and self.ops["Mul"]:
            return "GatedLinear"
        is_plain = is_active and not self.attends and not self.is_residual
        return "Mlp" if is_plain and linears in (2, 3) else ""

    def _convolutional_kind(self) -> str:
        pattern = "".join(map(_letter, self.convolutions))
        if pattern in ("pdp", "pdpp") and not self.ops["LayerNormalization"] and not self.ops["Transpose"]:
            return "InvertedResidual"
        if self.joins:
            last = [node.op for node in self.nodes[-3:]]
            if "Transpose" in last and "Reshape" in last:
                return "ShuffleBlock"
            if self.ops["MaxPool"] > 2:
                return "PyramidPooling"
            if self.ops["Split"]:
                return "SplitBlock"
            is_parallel = last[-1] == "Concat" and len(self.nodes[-1].operands) > 2 and self.ops["Concat"] < 4
            has_pool = self.ops["MaxPool"] + self.ops["AveragePool"] == 1
            return "Inception" if is_parallel and has_pool else "ConcatBlock"
        if pattern == "dp":
            return "SeparableConv"
        if not self.is_residual or len(pattern) < 2:
            return ""
        return "Bottleneck" if pattern.strip("p") == "k" and len(pattern) > 2 else "ResidualBlock"

    def traits(self) -> list[str]:
        """Words that may tell it from another block of its kind, the most telling first."""
        if len(self.nodes) > _LARGEST_WITH_TRAITS:
            return []
        function = next(iter(self.module.functions), None)
        sequences = [v for v in function.inputs if len(v.shape or ()) == 3] if function else []
        found = {
            **{f"{word}Scale": self.scales == count for count, word in enumerate(_COUNTS, 2)},
            "Cross": self.attends and sum(v.dtype.is_float for v in sequences) > 1,
            "Attention": self.attends,
            "Upsampling": self.ops["Resize"] + self.ops["ConvTranspose"] > 0,
            "Strided": self.is_strided,
            "Gated": self.ops["Split"] == self.ops["Mul"] == 1,
            "Residual": self.is_residual,
            "Affine": bool(self.module.parameter_count and self.ops["Mul"]) and not _layer_count(self.module),
        }
        return [word for word, is_present in found.items() if is_present]


def chain_name(instances: Sequence[Anatomy]) -> str:
    """Such as ConvRelu, or ConvAct if they differ in the activation."""
    if not all(anatomy.chain for anatomy in instances):
        return ""
    words = max((anatomy.chain for anatomy in instances), key=len)
    if len({tuple(w for w in a.chain if w in _LAYER_WORDS.values()) for a in instances}) > 1:
        return ""
    activations = [set(anatomy.chain) & set(_ACTIVATION_WORDS.values()) for anatomy in instances]
    if any(found != activations[0] for found in activations):
        words = ["Act" if word in _ACTIVATION_WORDS.values() else word for word in words]
    return "".join(words) if len(words) > 1 or words == ["Norm"] else f"{words[0]}Layer"


def _nodes(function: Function) -> Iterator[Node]:
    for step in function.steps:
        yield from _nodes(step) if isinstance(step, Function) else (step,)


def _adds_residual(node: Node) -> bool:
    is_sum = node.op == "Add" and node.output.dtype.is_float
    return is_sum and all(v.data is None and v.shape == node.output.shape for v in node.operands)


def _layer_count(module: Member) -> int:
    return sum(member.layer is not None for member in module.walk())


def _is_pooled(node: Node) -> bool:
    return set((node.output.shape or ())[2:]) == {1}


def _letter(node: Node) -> str:
    """p for a pointwise convolution, d for a depthwise one, and k for any other."""
    _, channels, *kernel = node.operands[1].shape or (0, 0, 0)
    return "p" if set(kernel) == {1} else "d" if channels == 1 and node.attribute("group") != 1 else "k"

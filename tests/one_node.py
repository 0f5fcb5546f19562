"""Models of one node, compared with ONNX Runtime or with a formula."""

import inspect
import sys
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from support import assert_same, run_ort

from unonnx import backend


@dataclass
class Fed:
    """An input of the model, where a plain array is an initializer. `dynamic` lists axes without a size."""

    array: np.ndarray
    dynamic: tuple = ()

    def dims(self, name):
        return [
            f"{name}_{axis}" if axis in self.dynamic else n for axis, n in enumerate(np.shape(self.array))
        ]


def one_node(op, *inputs, outputs=1, opset=22, domain="", domain_version=1, **attributes):
    """The model and its feed. An attribute that is None is left out.

    `outputs` is their number, or a flag for each that says if it is there.
    """
    names = ["" if given is None else f"in{position}" for position, given in enumerate(inputs)]
    declared, stored, feed = [], [], {}
    for name, given in zip(names, inputs, strict=True):
        if isinstance(given, Fed):
            array = feed[name] = np.asarray(given.array)
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            declared.append(helper.make_tensor_value_info(name, dtype, given.dims(name)))
        elif given is not None:
            stored.append(numpy_helper.from_array(np.asarray(given), name))
    flags = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"out{position}" if flag else "" for position, flag in enumerate(flags)]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node], "g", declared, list(map(helper.make_empty_tensor_value_info, filter(None, results))), stored
    )
    opsets = {"": opset} | ({domain: domain_version} if domain else {})
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def check(model, feed, expected=None, *, rtol=1e-4, atol=1e-5, **options):
    """Returns the generated source."""
    prepared = backend.prepare(model, **options)
    assert_same(list(prepared.run(feed)), run_ort(model, feed) if expected is None else expected, rtol, atol)
    return source_of(prepared.module)


def source_of(module):
    return inspect.getsource(sys.modules[type(module).__module__])


class Draw:
    """Seeded choices, as plain Python values."""

    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def one_of(self, *options):
        return options[self.int(0, len(options) - 1)]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def fed(self, array, may_vary):
        """An input in which each of these axes may be dynamic."""
        return Fed(array, tuple(axis for axis in may_vary if self.chance()))

    def stored_or_fed(self, array):
        return array if self.chance(0.7) else Fed(array)

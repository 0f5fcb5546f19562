"""Models of one node, from arrays."""

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper
from support import assert_matches_ort

import unonnx
from unonnx.pipeline import Settings, compile_model


class Given:
    """An input of the model, with the names of its dynamic dims. Any other array is a constant."""

    def __init__(self, array, *dims):
        self.array = np.asarray(array)
        self.dims = [*dims, *self.array.shape[len(dims) :]]


def single(op, *inputs, outputs=1, version=21, ml=3, **attributes):
    """The model and its feed. `outputs` is their number, or a flag for each that says if it is there."""
    domain, _, op_type = op.rpartition(".")
    names = ["" if given is None else f"x{i}" for i, given in enumerate(inputs)]
    flags = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{i}" if flag else "" for i, flag in enumerate(flags)]
    fed = {name: given for name, given in zip(names, inputs, strict=True) if isinstance(given, Given)}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "single",
        [helper.make_tensor_value_info(name, _dtype(given.array), given.dims) for name, given in fed.items()],
        [ValueInfoProto(name=name) for name in results if name],
        [
            numpy_helper.from_array(np.asarray(given), name)
            for name, given in zip(names, inputs, strict=True)
            if name and name not in fed
        ],
    )
    opsets = {"": version, "com.microsoft": 1, "ai.onnx.ml": ml}
    model = helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()]
    )
    return model, {name: given.array for name, given in fed.items()}


def _dtype(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def check(op, *inputs, atol=1e-5, **attributes):
    assert_matches_ort(*single(op, *inputs, **attributes), atol=atol)


def run(op, *inputs, **attributes):
    """The first output of the generated code."""
    model, feed = single(op, *inputs, **attributes)
    return unonnx.backend.prepare(model).run(feed)[0]


def source_of(model, **settings):
    return compile_model(model, Settings(**settings))[1].files["model.py"]


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([abs(low), high, *shape]).integers(low, high, shape).astype(dtype)


def words(items):
    return np.array(items, object)

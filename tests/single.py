"""Short ways to run one node of any domain, by its qualified name."""

import numpy as np
from one_node import Fed, one_node
from onnx import helper
from support import assert_matches_ort

import unonnx
from unonnx.pipeline import Settings, compile_model


class Given(Fed):
    """An input of the model, with the names of its first dims. Any other array is a constant."""

    def __init__(self, array, *names):
        super().__init__(np.asarray(array))
        self.names = names

    def dims(self, _):
        return [*self.names, *self.array.shape[len(self.names) :]]


def single(op, *inputs, outputs=1, version=21, ml=3, **attributes):
    domain, _, op_type = op.rpartition(".")
    own = ml if domain == "ai.onnx.ml" else 1
    model, feed = one_node(
        op_type, *inputs, outputs=outputs, opset=version, domain=domain, domain_version=own
    )
    # Added afterwards, since an attribute may itself be called `opset`.
    model.graph.node[0].attribute.extend(helper.make_node(op_type, [], [], **attributes).attribute)
    return model, feed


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

"""What the tests share: small models from text, and ONNX Runtime as the oracle."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

ort.set_default_logger_severity(4)


def parse(text, opset=21, **constants):
    """A model from a graph in ONNX's text form. Keyword arguments become initializers."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    for name, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def plain(value):
    """A node test's data as arrays and lists."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


def run_ort(model, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Equal in shape, dtype and value, through lists."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, rtol, atol)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    if want.dtype.kind in "OUS":
        assert got.tolist() == want.tolist()
    elif want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def assert_matches_ort(model, *feeds, rtol=1e-4, atol=1e-5):
    """The generated PyTorch code gives ONNX Runtime's outputs on each feed."""
    from unonnx import backend

    assert feeds
    prepared = backend.prepare(model)
    for feed in feeds:
        inputs = [feed[value.name] for value in model.graph.input if value.name in feed]
        assert_same(list(prepared.run(inputs)), run_ort(model, feed), rtol, atol)

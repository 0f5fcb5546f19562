"""A node that cannot run is named, with what was expected and found. What is unknown is let through."""

import pytest
from shape_support import model_of, shapes_of

from unonnx import ShapeError

SCATTER = "y = ScatterElements<axis=1>(x, i, u)"
CACHE = "y = TensorScatter(x, u)"


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float x, int64 i, float u", SCATTER, "input 0 (data, 'x'): expected rank 1 or more, found rank 0"),
        ("float[3] x, int64[3] i, float[3] u", SCATTER, "expected an axis in [-1, 0], found axis 1"),
        ("float[3,3] x, int64[3] i, float[3,3] u", SCATTER, "(indices, 'i'): expected rank 2, found rank 1"),
        ("float[3,3] x, int64[3,3] i, float[3] u", SCATTER, "(updates, 'u'): expected rank 2, found rank 1"),
        ("float[3] x, int64 i, float u", "y = ScatterND(x, i, u)", "(indices, 'i'): expected rank 1 or more"),
        (
            "float[3] x, int64[1,2] i, float[1] u",
            "y = ScatterND(x, i, u)",
            "at most the data's rank 1, found 2",
        ),
        (
            "float[3,4] x, int64[2,1] i, float[2] u",
            "y = ScatterND(x, i, u)",
            "(updates, 'u'): expected rank 2",
        ),
        ("float[3] x", "y = Trilu(x)", "expected rank 2 or more, found rank 1"),
        ("float[3,3] x, int64[1] k", "y = Trilu(x, k)", "(k, 'k'): expected a scalar, found rank 1"),
        ("float[2,4] x, float[2,1] u", CACHE, "expected an axis other than the batch axis, found axis -2"),
        ("float[2,4,8] x, float[2,1] u", CACHE, "(update, 'u'): expected rank 3, found rank 2"),
        ("float[2,4,8] x, float[2,1,7] u", CACHE, "expected size 8 on axis 2, found size 7"),
        ("float[2,4,8] x, float[2,5,8] u", CACHE, "expected at most the cache's size 4 on axis 1, found 5"),
        (
            "float[n,3] x, float[4] z",
            "y = Add(x, z)",
            "expected a shape that broadcasts with [n, 3], found [4]",
        ),
        ("float[3] x, int64[3] z", "y = Add(x, z)", "expected dtype float32"),
        ("int64[3] x", "y = Sqrt(x)", "found int64"),
        ("seq(float[3]) x", "y = Relu(x)", "expected a tensor, found sequence"),
        ("float[n,3] x, float[4,5] z", "y = MatMul(x, z)", "expected an inner dim of 3, found 4"),
        ("float[2,3] x, float[2,4] z", "y = Concat<axis=0>(x, z)", "size 3, found 4"),
        ("float[2,3] x", "y = Reshape(x, four)", "the 6 elements"),
        ("float[4,3] x", "y = Gather(x, four)", "expected indices in [-4, 3], found 4"),
        ("float[2,3] x", "y = Transpose<perm=[0,0]>(x)", "attribute perm: expected a permutation"),
        ("float[n,3,9] x, float[4,2,3] w", "y = Conv(x, w)", "expected channels: 2, found 3"),
        ("float[n,3,2] x, float[4,3,5] w", "y = Conv(x, w)", "found an output of [n, 4, -2]"),
        (
            "float[n,a,8] x",
            "y = com.microsoft.MultiHeadAttention<num_heads=3>(x, x, x)",
            "divisible by 3, found 8",
        ),
        ("float[n,a,8] x", "y = com.microsoft.FusedMatMul<transA=1.5>(x, x)", "attribute transA"),
    ],
)
def test_refused(inputs, body, message):
    model = model_of(inputs, body, 24, four=[4])
    model.graph.node[0].name = "culprit"
    with pytest.raises(ShapeError) as caught:
        shapes_of(model)
    assert f"{model.graph.node[0].op_type} node 'culprit'" in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("inputs", "body", "want"),
    [
        ("float[n,3] x, int64[] i, float[] u", SCATTER, ["n", 3]),
        ("float[n,3] x, int64[2,k] i, float[2] u", "y = ScatterND(x, i, u)", ["n", 3]),
        ("float[] x, int64[] k", "y = Trilu(x, k)", None),
        ("float[n,4,8] x, float[m,a,d] u", CACHE, ["n", 4, 8]),
        ("float[n,a] x, float[b,5] z", "y = MatMul(x, z)", ["n", 5]),
    ],
)
def test_let_through(inputs, body, want):
    assert shapes_of(model_of(inputs, body, 24))["y"] == want

"""The fused and quantized operators of ONNX Runtime, apart from attention."""

from __future__ import annotations

from unonnx.ir.dims import product
from unonnx.ir.types import DType, Shape
from unonnx.shapes.elements import static_size
from unonnx.shapes.registry import rule
from unonnx.shapes.rule_context import Context, describe
from unonnx.shapes.rules.attention import MICROSOFT
from unonnx.shapes.rules.convolution import convolved
from unonnx.shapes.rules.expectations import expect_any, expect_at_most
from unonnx.shapes.rules.linear import gemm_shape, matrix_product


@rule("Gelu", "QuickGelu", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", domain=MICROSOFT)
def activation(ctx: Context) -> None:
    ctx.set(ctx.known_shape(0), ctx.dtype(0))


@rule("BiasGelu", "FastGelu", domain=MICROSOFT)
def biased_activation(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    shape = ctx.shape(0, min_rank=int(ctx.has(1)))
    ctx.expect(1, shape[-1:])
    ctx.set(shape)


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(ctx: Context) -> None:
    for output, dtype in enumerate((ctx.dtype(0), DType.FLOAT32, DType.FLOAT32, ctx.dtype(0))):
        ctx.set_dtype(dtype, output)
    shape = ctx.shape(0, min_rank=2)
    if ctx.known_shape("skip", min_rank=2) != shape:
        ctx.expect_broadcast("skip", shape)
    for name in ("gamma", "beta", "bias"):
        ctx.expect(name, shape[-1:])
    for output in range(4):
        ctx.set((*shape[:-1], 1) if output in (1, 2) else shape, output=output)


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(ctx: Context) -> None:
    batch, length = ctx.shape(0, 2)
    hidden = ctx.shape("word_embedding", 2)[1]
    for name in ("segment_ids", "mask"):
        ctx.expect(name, [batch, length])
    for name in ("position_embedding", "segment_embedding"):
        ctx.expect(name, [None, hidden])
    for name in ("gamma", "beta"):
        ctx.expect(name, [hidden])
    ctx.expect_broadcast("position_ids", (batch, length))
    for output in (0, 2):
        ctx.set(
            [batch, length, hidden], ctx.dtype("gamma_scale") or ctx.dtype("word_embedding"), output=output
        )
    ctx.set([batch], DType.INT32, output=1)


def _fused_operand(ctx: Context, position: int, side: str) -> Shape:
    moves_batch = ctx.attribute(f"transBatch{side}")
    shape = ctx.shape(position, min_rank=3 if moves_batch else 1)
    if moves_batch:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], *shape[-2:][::-1]) if ctx.attribute(f"trans{side}") else shape


@rule("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0) or ctx.dtype(1))
    a, b = _fused_operand(ctx, 0, "A"), _fused_operand(ctx, 1, "B")
    if ctx.attribute("transBatchA") or ctx.attribute("transBatchB"):
        ctx.known_shape(1, len(a))
    ctx.set(matrix_product(ctx, a, b))


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm(ctx: Context) -> None:
    ctx.set(gemm_shape(ctx, 1, 2), ctx.dtype(0))


@rule("QGemm", domain=MICROSOFT)
def quantized_gemm(ctx: Context) -> None:
    ctx.set(gemm_shape(ctx, 3, 6), ctx.dtype("y_zero_point") if ctx.has("y_zero_point") else DType.FLOAT32)


@rule("FusedConv", domain=MICROSOFT)
def fused_conv(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    shape = convolved(ctx, 1, 2)
    ctx.expect("Z", shape)
    ctx.set(shape)


@rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat", domain=MICROSOFT)
def quantized_matmul(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype("b_scale"))
    shape = matrix_product(ctx, ctx.shape(0, min_rank=1), ctx.shape(1, min_rank=1))
    ctx.expect("bias", shape[-1:])
    ctx.set(shape)


@rule("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantized_arithmetic(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    ctx.set(ctx.broadcast(ctx.shape(0), ctx.shape(3), 3))


@rule("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantized_global_pool(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    shape = ctx.shape(0, min_rank=3)
    kept = (0, len(shape) - 1 if ctx.attribute("channels_last") else 1)
    ctx.set([dim if axis in kept else 1 for axis, dim in enumerate(shape)])


@rule("QLinearWhere", domain=MICROSOFT)
def quantized_where(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(1))
    ctx.set(ctx.broadcast(ctx.broadcast(ctx.shape(0), ctx.shape(1), 1), ctx.shape(4), 4))


@rule("QLinearConcat", domain=MICROSOFT)
def quantized_concat(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(1))
    first = ctx.shape(2, min_rank=1)
    axis = ctx.axis(ctx.attribute("axis", 0), len(first), 2)
    total = sum(ctx.shape(position, len(first))[axis] for position in range(2, len(ctx.node.inputs), 3))
    ctx.set((*first[:axis], total, *first[axis + 1 :]))


@rule("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def microsoft_quantization(ctx: Context) -> None:
    is_real = ctx.node.op.endswith("DequantizeLinear")
    ctx.set(ctx.known_shape(0), ctx.dtype(1) if is_real else ctx.dtype(2) if ctx.has(2) else DType.UINT8)


@rule("ExtendCache", domain="unonnx")
def extend_cache(ctx: Context) -> None:
    batch, heads, _, size = ctx.shape("new", 4)
    rows = ctx.facts.maximum(ctx.shape("past", 4)[2], ctx.size("total"))
    ctx.set([batch, heads, rows, size], ctx.dtype("new"))


@rule("FakeQuantize", "Roll", "SwapHalves", domain="unonnx")
def same_type(ctx: Context) -> None:
    ctx.set_type(ctx.type(0))


@rule("Tokenizer", domain=MICROSOFT)
def tokenizer(ctx: Context) -> None:
    ctx.set_dtype(DType.STRING)
    ctx.set((*ctx.shape(0), ctx.unknown()))


@rule("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    inputs, outputs = (ctx.attribute(name) if ctx.attribute(name) == 0 else ctx.count(name) for name in "KN")
    ctx.expect("bias", [outputs])
    if ctx.has("block_size") and not ctx.attribute("weight_prepacked"):
        block = ctx.count("block_size")
        blocks = outputs * -(-inputs // block)
        for name, count in (("B", blocks * -(-block * ctx.count("bits") // 8)), ("scales", blocks)):
            if found := static_size(ctx.known_shape(name)):  # empty weights stand for no projection
                ctx.same(name, found, count, "a number of elements of")
    shape = ctx.shape(0, min_rank=1)
    ctx.same(0, shape[-1], inputs, "a last dim of K =")
    ctx.set((*shape[:-1], outputs))


@rule("MatMulBnb4", domain=MICROSOFT)
def matmul_codebook(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    inputs, outputs = (ctx.count(name) for name in ("KN" if ctx.attribute("transB") else "NK"))
    for name, step in (("B", 2), ("absmax", ctx.count("block_size"))):
        if (found := static_size(ctx.known_shape(name))) is not None:
            ctx.same(name, found, -(-inputs * outputs // step), "a number of elements of")
    shape = ctx.shape(0, min_rank=1)
    ctx.same(0, shape[-1], inputs, "a last dim of")
    ctx.set((*shape[:-1], outputs))


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype("scales"))
    data = list(ctx.shape(0, min_rank=1))
    axis, blocked = (ctx.axis(ctx.attribute(name), len(data)) for name in ("gather_axis", "quantize_axis"))
    scales = ctx.known_shape("scales", len(data))
    ctx.known_shape("zero_points", len(data))
    if ctx.dtype(0) in (DType.UINT8, DType.UNKNOWN):  # each byte holds several values
        data[-1] = data[-1] * (8 // ctx.count("bits")) if ctx.dtype(0) else ctx.unknown()
    if scales is not None and ctx.dtype(0).is_integer:  # those of floats may broadcast
        block = ctx.count("block_size")
        ctx.expect("scales", (*data[:blocked], (data[blocked] + block - 1) // block, *data[blocked + 1 :]))
    ctx.set((*data[:axis], *ctx.shape(1), *data[axis + 1 :]))


@rule("MoE", "QMoE", domain=MICROSOFT)
def mixture_of_experts(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    experts = (ctx.known_shape("router_probs", 2) or (None, None))[1]
    for name in ("fc1_experts_weights", "fc2_experts_weights", "fc3_experts_weights"):
        ctx.expect(name, [experts, None, None])
    shape = ctx.shape(0)
    if len(shape) not in (2, 3):
        ctx.fail(0, "rank 2 or 3", describe(shape))
    ctx.expect("router_probs", [product(shape[:-1]), None])
    if experts is not None:
        expect_at_most(ctx, "k", ctx.count("k"), experts, "a number of experts")
    for layer, width in (("fc1", None), ("fc2", shape[-1]), ("fc3", None)):
        ctx.expect(f"{layer}_experts_bias", [experts, width])
        expect_any(ctx, f"{layer}_scales", [experts, width], [experts, None, None])
    if not ctx.node.op.endswith("QMoE"):  # older files have the weights' last axes exchanged
        for name in ("fc1_experts_weights", "fc2_experts_weights", "fc3_experts_weights"):
            expect_any(ctx, name, [None, None, shape[-1]], [None, shape[-1], None])
    ctx.set(shape)

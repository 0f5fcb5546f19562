"""Operators that carry a state along a sequence."""

from __future__ import annotations

from unonnx.ir.ops.microsoft import QUANTIZED_LSTM
from unonnx.shapes.registry import rule
from unonnx.shapes.rule_context import Context

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@rule(*_GATES, QUANTIZED_LSTM)
def recurrent(ctx: Context) -> None:
    direction, batch_first = ctx.attribute("direction"), ctx.attribute("layout")
    if direction not in ("forward", "reverse", "bidirectional", "foward"):  # opset 1 misspells its default
        ctx.fail("direction", "forward, reverse or bidirectional", repr(direction))
    directions, gates = 2 if direction == "bidirectional" else 1, _GATES.get(ctx.node.op, 4)
    steps, batch, features = ctx.shape(0, 3)
    if batch_first:
        steps, batch = batch, steps
    is_transposed = ctx.node.op == QUANTIZED_LSTM
    hidden = ctx.attribute("hidden_size") or ctx.shape("R", 3)[2 - is_transposed]
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    for name, width in (("W", features), ("R", hidden)):
        ctx.expect(name, [directions, *(gates * hidden, width)[:: -1 if is_transposed else 1]])
    ctx.expect("B", [directions, 2 * gates * hidden])
    ctx.expect("sequence_lens", [batch])
    ctx.expect("initial_h", state)
    ctx.expect("initial_c", state)
    ctx.expect("P", [directions, 3 * hidden])
    ctx.set((batch, steps, directions, hidden) if batch_first else (steps, *state), ctx.dtype(0))
    ctx.set(state, ctx.dtype(0), output=1)
    ctx.set(state, ctx.dtype(0), output=2)


@rule("Recurrent", domain="unonnx")
def stacked_layers(ctx: Context) -> None:
    for state_shape in filter(None, map(ctx.known_shape, (2, 3))):
        ctx.inference.matches(state_shape[-1], ctx.shape(5, 3)[2])
    if ctx.attribute("single_step"):
        for output in range(3):
            ctx.set([ctx.shape(0, 2)[0], ctx.shape(5, 3)[2]], ctx.dtype(0), output=output)
        return
    shape, (directions, _, hidden) = ctx.shape(0, 3), ctx.shape(5, 3)
    state = (len(ctx.node.inputs[4::3]) * directions, shape[0 if ctx.attribute("batch_first") else 1], hidden)
    ctx.set([*shape[:2], directions * hidden], ctx.dtype(0))
    ctx.set(state, ctx.dtype(0), output=1)
    ctx.set(state, ctx.dtype(0), output=2)


@rule("CausalConvWithState")
def causal_conv_with_state(ctx: Context) -> None:
    batch, channels, length = ctx.shape(0, 3)
    ctx.expect(1, [channels, 1, None])
    ctx.expect(2, [channels])
    state = (batch, channels, (ctx.shape(1, 3)[2] - 1) * ctx.count("dilation", 1))
    ctx.expect(3, state)
    ctx.set([batch, channels, length])
    ctx.set(state, output=1)


@rule("LinearAttention")
def linear_attention(ctx: Context) -> None:
    batch, steps, width = ctx.shape(0, 3)
    query_heads, key_heads = ctx.count("q_num_heads"), ctx.count("kv_num_heads")
    value_heads = ctx.count("v_num_heads") if ctx.attribute("v_num_heads") else key_heads
    key_size = ctx.divide(0, width, query_heads)
    ctx.expect(1, [batch, steps, key_heads * key_size])
    for key in ("value", "decay", "beta"):
        ctx.expect(key, [batch, steps, None])
    value_size = ctx.divide(2, ctx.shape(2, 3)[2], value_heads)
    state, dtype = (value_heads, key_size, value_size), ctx.dtype(3 if ctx.has(3) else 0)
    ctx.expect(3, (batch, *state))
    ctx.set([batch, steps, max(query_heads, value_heads) * value_size])
    ctx.set((batch, *state), dtype, output=1)
    ctx.set((batch, steps, *state), dtype, output=2)

"""Small models with a structure that generated code should show, for the tests of both targets."""

import numpy as np

from support.nets import Net, block


def dense(net, x, depth):
    features = [x]
    for index in range(depth):
        joined = net.op(None, "Concat", *features, axis=1) if index else x
        y = net.op(None, "Relu", net.linear(None, f"{index}.a", joined, 4 + 2 * index, 5))
        features.append(net.linear(None, f"{index}.b", y, 5, 2))
    return net.op(None, "Concat", *features, axis=1)


def u_net(net, x, order):
    skips = []
    for index in range(len(order)):
        skips.append(x := block(net, x, f"/down.{index}", f"down.{index}"))
    x = net.op("", "Sin", x)
    for index, skip in enumerate(order):
        x = net.linear(f"/up.{index}", f"up.{index}", net.op("", "Concat", x, skips[skip], axis=1), 8, 4)
    return x


def recurrence(net, x, steps):
    state, outputs = net.input("state", "batch", 4), []
    for step in steps:
        picked = net.op(None, "Gather", x, net.constant(step, np.int64), axis=1)
        total = net.op(None, "Add", net.linear(None, "input", picked), net.linear(None, "hidden", state))
        outputs.append(state := net.op(None, "Tanh", total))
    return net.op(None, "Concat", *outputs, axis=1)


def rotations(count, joins=("Add", "Add")):
    net = Net()
    x, angles = net.input("x", "batch", 4), net.input("angles", "batch", 4)
    cos, sin = net.op(None, "Cos", angles), net.op(None, "Sin", angles)
    results = []
    for index, join in zip(range(count), joins, strict=False):
        y = net.linear(None, f"project{index}", x)
        first = net.op(None, "Split", y, axis=1, num_outputs=2)
        net.nodes[-1].output.append(second := f"{first}_2")
        turned = net.op(None, "Concat", net.op(None, "Neg", second), first, axis=1)
        results.append(net.op(None, join, net.op(None, "Mul", y, cos), net.op(None, "Mul", turned, sin)))
    return net.model(*results)


def interleaved_rotations():
    """Its tables are computed by no Cos or Sin."""
    net = Net()
    x, first, second = net.input("x", "batch", 4), *(net.input(name, "batch", 4) for name in "ab")
    first, second, results = net.op(None, "Tanh", first), net.op(None, "Erf", second), []
    end, last, two = (net.constant([number], np.int64) for number in (4, -1, 2))
    for index in range(2):
        y = net.linear(None, f"project{index}", x)
        odd, even = (net.op(None, "Slice", y, net.constant([at], np.int64), end, last, two) for at in (1, 0))
        pair = (net.op(None, "Unsqueeze", part, last) for part in (net.op(None, "Neg", odd), even))
        turned = net.op(None, "Flatten", net.op(None, "Concat", *pair, axis=-1))
        results.append(
            net.op(None, "Add", net.op(None, "Mul", y, first), net.op(None, "Mul", turned, second))
        )
    return net.model(*results)


def windows(count):
    net = Net()
    results = []
    for index in range(count):
        x = net.op(None, "Tanh", net.input(f"x{index}", "batch", 4, 4, 3))
        x = net.op(None, "Reshape", x, net.constant([-1, 2, 2, 2, 2, 3], np.int64))
        x = net.op(None, "Transpose", x, perm=[0, 1, 3, 2, 4, 5])
        results.append(net.op(None, "Reshape", x, net.constant([-1, 4, 3], np.int64)))
    return net.model(*results)


def alternating(net, x, kinds):
    """Layers that each take one of several masks, of which each is made where it is first needed."""
    x = net.op("", "Tanh", x)
    given, masks = net.input("mask", "batch", 4), {}
    for index, kind in enumerate(kinds):
        scope = f"/layers.{index}"
        if kind not in masks:
            masks[kind] = net.op("", kind, given)
        x = net.op(scope, "Mul", block(net, x, scope, f"layers.{index}"), masks[kind])
    return x


def pyramid(net, x):
    """Three scales, which one module makes and another takes."""
    maps = []
    for name in ("fine", "middle", "coarse"):
        x = net.op(f"/body/{name}", "Conv", x, net.weight(f"body.{name}.weight", 3, 3, 2, 2), strides=[2, 2])
        maps.append(x)
    gain, axes = net.weight("head.gain", 3), net.constant([2, 3], np.int64)
    coarse, middle, fine = (net.op("/head", "ReduceMax", item, axes, keepdims=0) for item in maps[::-1])
    return net.op("/head", "Sub", net.op("/head", "Add", net.op("/head", "Mul", coarse, gain), middle), fine)


def headed(net, x, heads):
    """Layers that mix within each head, where one head needs no transpose."""
    for index, count in enumerate(heads):
        scope, key = f"/layers.{index}", f"layers.{index}"
        y = net.op(f"{scope}/up", "MatMul", x, net.weight(f"{key}.up.weight", 4, 4))
        y = net.op(scope, "Reshape", y, net.constant([-1, 3, count, 4 // count], np.int64))
        y = net.op(scope, "Transpose", y, perm=[0, 2, 1, 3])
        y = net.op(scope, "MatMul", net.weight(f"{key}.mix", 3, 3), y)
        y = net.op(scope, "Transpose", y, perm=[0, 2, 1, 3])
        x = net.op(scope, "Add", x, net.op(scope, "Reshape", y, net.constant([-1, 3, 4], np.int64)))
    return x


def shifted(net, x, depth):
    """Every other layer adds a second term to its gain."""
    for index in range(depth):
        scope, key = f"/layers.{index}", f"layers.{index}"
        y, gain = block(net, x, scope, key), net.weight(f"{key}.gain", 1, 4)
        if index % 2:
            gain = net.op(scope, "Add", gain, net.op(scope, "Sin", x))
        x = net.op(scope, "Mul", y, gain)
    return x

"""Whatever is found in a random convolutional network without names, the code computes the same."""

import random

import numpy as np
import pytest
from support.nets import Generated, Net, anonymous

WIDTH = 4


class Network:
    """Each kind of step keeps the shape, so that any can follow any other."""

    def __init__(self, seed):
        self.net, self.rng = Net(), random.Random(seed)
        self.taps = [self.net.input("x", "batch", WIDTH, 4, 4)]

    def op(self, op, *inputs, **attributes):
        return self.net.op(None, op, *inputs, **attributes)

    def conv(self, x, size=1, taken=WIDTH, made=WIDTH, **attributes):
        weight = self.net.weight(f"w{len(self.net.weights)}", made, taken, size, size)
        return self.op("Tanh", self.op("Conv", x, weight, pads=[size // 2] * 4, **attributes))

    def reshape(self, x, *sizes):
        return self.op("Reshape", x, self.net.constant([-1, *sizes], np.int64))

    def join(self, parts):
        return self.conv(self.op("Concat", *parts, axis=1), taken=WIDTH * len(parts))

    def residual(self, x, inner):
        return self.op("Add", x, inner(x))

    def terms(self, x, inner):
        return self.op("Add", self.op("Add", self.op("Add", inner(x), inner(x)), inner(x)), x)

    def branches(self, x, inner):
        return self.join([inner(x), inner(x), inner(x)])

    def gate(self, x, inner):
        y = inner(x)
        return self.op("Mul", y, self.conv(self.op("GlobalAveragePool", y)))

    def halves(self, x, inner):
        first = self.op("Split", self.conv(x, made=2 * WIDTH), axis=1, num_outputs=2)
        self.net.nodes[-1].output.append(second := f"{first}_2")
        return self.join([inner(first), second])

    def tapped(self, x, inner):
        self.taps.append(y := inner(x))
        return y

    def skip(self, x, inner):
        return inner(self.join([x, self.rng.choice(self.taps)]))

    def resampled(self, x, inner):
        y = self.op("Resize", self.conv(inner(x), 3, strides=[2, 2]), "", self.net.constant([1, 1, 2, 2]))
        return self.conv(y, 3)

    def flattened(self, x, inner):
        y = self.reshape(inner(x), WIDTH, 16)
        mixed = self.op("MatMul", y, self.net.weight(f"w{len(self.net.weights)}", 16, 16))
        return self.reshape(self.op("Add", y, self.op("Sin", mixed)), WIDTH, 4, 4)

    def design(self, depth):
        """A function that adds a block, which is built the same way each time."""
        if depth == 0:
            sizes = self.rng.choices([1, 3], k=self.rng.randint(1, 2))
            return self.chained([lambda x, size=size: self.conv(x, size) for size in sizes])
        kinds = [self.residual, self.terms, self.branches, self.gate, self.halves]
        kind = self.rng.choice([*kinds, self.tapped, self.skip, self.resampled, self.flattened])
        inner = self.design(self.rng.randrange(depth))
        return self.chained([lambda x: kind(x, inner)] * self.rng.randint(1, 3))

    def chained(self, steps):
        def run(x):
            for step in steps:
                x = step(x)
            return x

        return run

    def model(self):
        stage = self.chained([self.design(self.rng.randint(0, 2)) for _ in range(2)])
        x = self.chained([stage] * self.rng.randint(1, 3))(self.taps[0])
        heads = [self.conv(self.reshape(tap, WIDTH, 4, 4)) for tap in self.taps[1:4]]
        return anonymous(self.net.model(x, *heads))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_network_keeps_its_meaning(seed, tmp_path):
    Generated(Network(seed).model(), tmp_path)

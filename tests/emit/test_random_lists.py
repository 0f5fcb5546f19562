"""Seeded programs that run through lists of layers, gather results, and keep skips, in every order."""

import random

import pytest
from support.models import floats
from support.nets import Net, anonymous
from support.oracle import assert_matches_ort


class Program(Net):
    """A module is a seed: running it again, in another scope, writes the same nodes on other weights."""

    def layer(self, scope, name, x, width=4, outputs=4):
        key = f"{scope}/{name}"[1:].replace("/", ".")
        return self.op(scope, "Tanh", self.linear(f"{scope}/{name}", key, x, width, outputs))

    def joined(self, scope, name, items):
        return self.layer(scope, name, self.op(scope, "Concat", *items, axis=1), 4 * len(items))

    def module(self, seed, scope, given, depth):
        rng, pool = random.Random(seed), list(given)
        for number in range(rng.randint(1, 3)):
            steps = [self.walk, self.each, self.grow, self.skips, self.branches, self.parts]
            steps += [self.children] * 4 if depth else []
            name = rng.choice([f"m{number}s", f"m{number}s", "shared"])
            step = rng.choice(steps)
            pool += step(rng, scope, f"{step.__name__}_{name}", pool, depth - 1)
        made = pool[len(given) :]
        return rng.choice([made[-1:], made[-4:], made, [rng.choice(made), made[-1]]])

    def walk(self, rng, scope, name, pool, depth):
        """One or two ways through a list, with a mask that may take turns."""
        ways = [(rng.choice([0, 1, 6]), rng.choice([1, 1, 2, -1, -2])) for _ in range(rng.randint(1, 2))]
        masks, results = rng.choices(pool, k=rng.randint(1, 3)), pool[-1:]
        for turn in range(rng.randint(2, 6)):
            x = self.op(scope, "Sub", results[-1], masks[turn % len(masks)])
            for start, step in ways:
                x = self.layer(scope, f"{name}.{abs(start + step * turn)}", x)
            results.append(x)
        return results[1:]

    def each(self, rng, scope, name, pool, depth):
        items, results = self.some(rng, pool), pool[-1:]
        for index, item in enumerate(items):
            results.append(self.layer(scope, f"{name}.{index}", self.op(scope, "Sub", item, results[-1])))
        return results[1:]

    def grow(self, rng, scope, name, pool, depth):
        items = self.some(rng, pool)
        start = len(items)
        for index in range(rng.randint(3, 5)):
            items.append(self.joined(scope, f"{name}{start}.{index}", items))
        return items[start:]

    def skips(self, rng, scope, name, pool, depth):
        waiting = pool[-rng.randint(1, 3) :]
        for index in range(rng.randint(2, 6)):
            waiting.append(self.layer(scope, f"{name}_down.{index}", waiting[-1]))
        x, results = self.op(scope, "Sin", waiting[-1]), []
        for index, skip in enumerate(reversed(waiting)):
            results.append(x := self.joined(scope, f"{name}_up.{index}", [x, skip]))
        return results

    def branches(self, rng, scope, name, pool, depth):
        results, items = [], self.some(rng, pool) * rng.randint(1, 2)
        order, gains = rng.choice([1, -1]), rng.choice([[2], [1.5, 2, 3, -1]])
        for index, item in list(enumerate(items))[::order]:
            x = self.op(scope, "Mul", item, self.constant(gains[index % len(gains)]))
            results.append(self.layer(scope, f"{name}.{index}", x))
        joined = [*rng.sample(pool, rng.randint(0, 1)), *results, *rng.sample(pool, rng.randint(0, 1))]
        return [*results[: rng.choice([0, 0, 9])], self.joined(scope, f"{name}_join{len(joined)}", joined)]

    def parts(self, rng, scope, name, pool, depth):
        count = rng.choice([3, 4, 7])
        whole = self.layer(scope, f"{name}{count}", pool[-1], 4, 4 * count)
        first = self.op(scope, "Split", whole, axis=1, num_outputs=count)
        self.nodes[-1].output.extend(f"{first}_{index}" for index in range(1, count))
        return list(self.nodes[-1].output)

    def children(self, rng, scope, name, pool, depth):
        seed, made, waiting, taken = rng.random(), [], list(pool), rng.randint(0, 3)
        for index in range(rng.randint(1, 4)):
            given = [*(waiting.pop() if waiting else pool[0] for _ in range(taken)), (made or pool)[-1]]
            made += self.module(seed, f"{scope}/{name}{depth}{taken}.{index}", given, depth)
        return made

    def some(self, rng, pool):
        return pool[-rng.randint(1, 6) :][:: rng.choice([1, 1, -1])]


def program(seed):
    net = Program()
    x = net.op("", "Sin", net.input("x", "batch", 4))
    model = net.model(*dict.fromkeys(net.module(seed, "", [x], 1 + seed % 2)))
    return anonymous(model) if seed % 5 == 0 else model


@pytest.mark.parametrize("seed", range(20))
def test_a_program_of_lists_gives_the_same_results(seed):
    assert_matches_ort(program(seed), {"x": floats(2, 4)}, atol=1e-4)

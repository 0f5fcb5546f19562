"""Converts onnx's node tests to Burn, then builds, runs and compares them.

    python tests/burn_node_tests.py [-k REGEX] [-v] [--keep DIR]

It fails if a test that was converted is wrong, panics, or does not build cleanly, and if fewer
than MINIMUM of the whole set pass.
"""

import argparse
import re
import sys
import tempfile
import warnings
from collections import Counter

import numpy as np
import onnx
from burn_batch import Trial, judge
from onnx.backend.test.loader import load_model_tests
from support import plain

MINIMUM = 1560
FAULTS = ("wrong", "broken", "warned")
_TESTS_PER_CRATE = 300
_RANDOM = ("Bernoulli", "Multinomial", "Random")
# Where the answer is 0, these expect the 1.9e-7 that NumPy's float32 FFT leaves, to within 1e-7.
# They are compared with its float64 FFT instead, and are not counted as passed.
CORRECTED = ("test_dft_inverse", "test_dft_inverse_opset19")


def node_trials():
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    return [_trial(case) for case in cases]


def _trial(case):
    feeds, expected = ([plain(data_set[side]) for data_set in case.data_sets] for side in (0, 1))
    if case.name in CORRECTED:
        exact = np.fft.ifft(feeds[0][0] @ np.array([1, 1j]), axis=1)
        expected = [[np.stack([exact.real, exact.imag], -1).astype(np.float32)]]
    is_random = any(_draws_numbers(node, case.model, feeds[0]) for node in case.model.graph.node)
    return Trial(case.name, case.model, feeds, expected, case.rtol, case.atol, is_random)


def _draws_numbers(node, model, feed):
    """Then the expected values hold only for NumPy's generator."""
    if node.op_type == "Dropout" and len(node.input) == 3:
        given = {value.name: array for value, array in zip(model.graph.input, feed, strict=True)}
        return all(given.get(name, 1) for name in node.input[1:])
    return node.op_type.startswith(_RANDOM)


def report(trials, folder, *, verbose):
    tally = Counter()
    for start in range(0, len(trials), _TESTS_PER_CRATE):
        for name, verdict in sorted(judge(trials[start : start + _TESTS_PER_CRATE], folder).items()):
            tally["corrected" if name in CORRECTED and verdict.kind == "passed" else verdict.kind] += 1
            if verdict.kind in FAULTS or (verbose and verdict.kind != "passed"):
                print(f"{name} {verdict.kind}: {' '.join(verdict.detail.split())[:400]}", flush=True)
    others = ", ".join(f"{tally[kind]} {kind}" for kind in ("refused", "random", "corrected", *FAULTS))
    print(f"Burn: {tally['passed']} of {len(trials)} pass; {others} (onnx {onnx.__version__})")
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", metavar="REGEX", default="", help="only the tests whose names match")
    parser.add_argument("-v", action="store_true", help="list the refusals too")
    parser.add_argument("--keep", metavar="DIR", help="leave the generated modules there")
    arguments = parser.parse_args()
    trials = [trial for trial in node_trials() if re.search(arguments.k, trial.name)]
    with tempfile.TemporaryDirectory() as scratch:
        tally = report(trials, arguments.keep or scratch, verbose=arguments.v)
    return any(tally[kind] for kind in FAULTS) or tally["passed"] < (1 if arguments.k else MINIMUM)


if __name__ == "__main__":
    sys.exit(main())

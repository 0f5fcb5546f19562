"""Generated PyTorch code beside the original model, ONNX Runtime, onnx2pytorch and onnx2fx.

    python benchmarks/pytorch.py FOLDER [NAME ...] [--compile]

FOLDER keeps the ONNX exports between runs. Each figure is a time over the original model's eager
time, on a small and on a large input: the median of interleaved rounds. Needs transformers,
onnxscript, onnx2pytorch and onnx2fx.
"""

from __future__ import annotations

import argparse
import importlib
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import torch
from originals import SUBJECTS, Subject

import unonnx

SECONDS_PER_INPUT = 6
FEWEST_ROUNDS = 7


def onnx_runtime(path: Path) -> Callable:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would slow the next runner
    session = onnxruntime.InferenceSession(path, options)
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(None, {n: x.numpy() for n, x in zip(names, inputs, strict=True)})


def first_output(result: object) -> torch.Tensor:
    return torch.as_tensor(result[0] if isinstance(result, tuple | list) else result)


def runners(subject: Subject, compiled: bool) -> dict[str, Callable | str]:
    """Each runner that gives the original's answer, or else what went wrong with it."""
    peer = importlib.import_module
    makers: dict[str, Callable[[], Callable]] = {
        "unonnx": lambda: unonnx.to_torch(subject.onnx),
        "onnx2pytorch": lambda: (
            peer("onnx2pytorch").ConvertModel(onnx.load(subject.onnx), experimental=True).eval()
        ),
        "onnx2fx": lambda: peer("onnx2fx").convert(onnx.load(subject.onnx)).eval(),
    }
    if compiled:
        eager = {"original": lambda: subject.original, **makers}
        makers = {
            f"{name}, compiled": lambda make=make: torch.compile(make(), dynamic=False)
            for name, make in eager.items()
        }
    found: dict[str, Callable | str] = {"original": subject.original}
    wanted = [first_output(subject.original(*inputs)) for inputs in subject.inputs]
    for name, make in (makers | {"ONNX Runtime": lambda: onnx_runtime(subject.onnx)}).items():
        try:
            run = make()
            got = [first_output(run(*inputs)) for inputs in subject.inputs]
            agrees = all((g - w).norm() <= 1e-3 * w.norm() for g, w in zip(got, wanted, strict=True))
            found[name] = run if agrees else "wrong"
        except ModuleNotFoundError:
            raise
        except Exception:
            found[name] = "fails"
    return found


def ratios(working: dict[str, Callable], inputs: list[torch.Tensor]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in working}
    began = time.perf_counter()
    while len(times["original"]) < FEWEST_ROUNDS or time.perf_counter() - began < SECONDS_PER_INPUT:
        for name, run in working.items():
            start = time.perf_counter()
            run(*inputs)
            times[name].append(time.perf_counter() - start)
    return {
        name: statistics.median(ours / theirs for ours, theirs in zip(own, times["original"], strict=True))
        for name, own in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SUBJECTS))
    parser.add_argument("--compile", action="store_true", help="time each PyTorch runner under torch.compile")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in arguments.names:
        torch.manual_seed(0)
        torch.compiler.reset()
        subject = SUBJECTS[name](arguments.folder / f"{name}.onnx")
        with torch.no_grad():
            found = runners(subject, arguments.compile)
            working = {runner: run for runner, run in found.items() if callable(run)}
            measured = [ratios(working, inputs) for inputs in subject.inputs]
        cells = [
            f"{runner}: {' / '.join(f'{one[runner]:.2f}' for one in measured) if callable(run) else run}"
            for runner, run in found.items()
            if runner != "original"
        ]
        print(f"{name:16}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()

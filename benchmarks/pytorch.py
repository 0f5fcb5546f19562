"""Generated PyTorch code, eager and compiled, beside ONNX Runtime and the original model.

    python benchmarks/pytorch.py FOLDER [NAME ...] [--prepare] [--peers] [--chart FILE]

Each figure is a ratio of times on a small / a large input: the median of interleaved rounds. FOLDER keeps
each model's export and compiled packages between runs, in NAME/model.onnx and NAME/*.pt2. Delete the
packages after a change to the generated code. Needs the `benchmarks` extra and a C++ compiler.
"""

from __future__ import annotations

import argparse
import importlib
import re
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import onnx
import onnxruntime
import torch
import torch._inductor
from onnx_only import ONNX_ONLY
from originals import SUBJECTS, Subject
from pytorch_report import Row, draw, tables
from torch import Tensor, nn

import unonnx

ALL_SUBJECTS = SUBJECTS | ONNX_ONLY
SECONDS_PER_INPUT = 4
FEWEST_ROUNDS = 5
PRODUCTS = re.compile(r"aten::(\w*mm|\w*conv\w*|\w*attention\w*|mkldnn_rnn_layer)")

Times = dict[str, list[float]]


def onnx_runtime(path: Path) -> Callable:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would slow the next runner
    session = onnxruntime.InferenceSession(path, options)
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(None, {n: x.numpy() for n, x in zip(names, inputs, strict=True)})


def package(model: nn.Module, example: list[Tensor], axes: list[dict], path: Path) -> Callable:
    """The manual's recipe. A package is tuned for the number of threads that it was built with."""
    path = path.with_name(f"{path.name}-{torch.get_num_threads()}-threads.pt2")
    if not path.exists():
        shapes = torch.export.ShapesCollection()
        for x, own in zip(example, axes, strict=False):
            shapes[x] = dict.fromkeys(own, torch.export.Dim.DYNAMIC)
        program = torch.export.export(model, tuple(example), dynamic_shapes=shapes)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(path), inductor_configs={"freezing": True}
        )
    return torch._inductor.aoti_load_package(str(path))


def compiled(model: nn.Module, subject: Subject, folder: Path) -> Callable:
    """One package for all sizes, except where convolutions need fixed ones to keep their weights packed."""
    if sum(isinstance(layer, nn.Conv2d) for layer in model.modules()) <= 1:
        return package(model, subject.example, subject.axes, folder / "dynamic")
    by_batch = {len(x[0]): package(model, x, [], folder / f"batch-{len(x[0])}") for x in subject.inputs}
    return lambda *inputs: by_batch[len(inputs[0])](*inputs)


def with_onednn_product(model: nn.Module) -> Callable:
    """The same code with another kernel for `F.linear`, to show how much of the gap is MKL's."""

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    return patch("torch.nn.functional.linear", linear)(model.__call__)


def first_output(result: object) -> Tensor:
    return torch.as_tensor(result[0] if isinstance(result, tuple | list) else result)


def agrees(run: Callable, subject: Subject, wanted: list[Tensor]) -> bool:
    answers = (first_output(run(*inputs)) for inputs in subject.inputs)
    return all(
        got.shape == want.shape and (got - want).norm() <= subject.tolerance * want.norm()
        for got, want in zip(answers, wanted, strict=True)
    )


def working_peers(subject: Subject, wanted: list[Tensor]) -> dict[str, Callable]:
    makers = {
        "onnx2pytorch": partial(importlib.import_module("onnx2pytorch").ConvertModel, experimental=True),
        "onnx2fx": importlib.import_module("onnx2fx").convert,
    }
    found = {}
    for name, make in makers.items():
        try:
            if agrees(run := make(onnx.load(subject.onnx)).eval(), subject, wanted):
                found[name] = run
            else:
                print(f"{name} gives a wrong answer")
        except Exception as error:
            print(f"{name} fails: {type(error).__name__}")
    return found


def checked_runners(subject: Subject, folder: Path, with_peers: bool) -> dict[str, Callable]:
    reference, model = onnx_runtime(subject.onnx), unonnx.to_torch(subject.onnx)
    wanted = [first_output(reference(*inputs)) for inputs in subject.inputs]
    runners: dict[str, Callable] = {"eager": model, "oneDNN": with_onednn_product(model)}
    if subject.original:
        runners |= {
            "original": subject.original,
            "compiled": compiled(model, subject, folder),
        }
    for name, run in runners.items():
        if not agrees(run, subject, wanted):
            raise SystemExit(f"{folder.name}: {name} differs from ONNX Runtime")
    peers = working_peers(subject, wanted) if with_peers and subject.original else {}
    return {"ONNX Runtime": reference} | runners | peers


def interleaved(runners: dict[str, Callable], inputs: list[Tensor]) -> Times:
    times: Times = {name: [] for name in runners}
    began = time.perf_counter()
    while len(times["eager"]) < FEWEST_ROUNDS or time.perf_counter() - began < SECONDS_PER_INPUT:
        for name, run in runners.items():
            start = time.perf_counter()
            run(*inputs)
            times[name].append(time.perf_counter() - start)
    return times


def ratio(times: Times, name: str, base: str) -> float:
    return statistics.median(ours / theirs for ours, theirs in zip(times[name], times[base], strict=True))


def share_of_products(model: Callable, inputs: list[Tensor]) -> float:
    """Of a call's time. The profiler adds to the rest, so the true share is a little higher."""
    shares = []
    for _ in range(3):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            start = time.perf_counter()
            model(*inputs)
            microseconds = (time.perf_counter() - start) * 1e6
        events = (event for event in profile.key_averages() if PRODUCTS.fullmatch(event.key))
        shares.append(sum(event.self_cpu_time_total for event in events) / microseconds)
    return statistics.median(shares)


@torch.enable_grad()
def training_step(model: nn.Module, *inputs: Tensor) -> None:
    first_output(model(*inputs)).sum().backward()
    model.zero_grad()


def measure(subject: Subject, runners: dict[str, Callable]) -> Row:
    rounds = [interleaved(runners, inputs) for inputs in subject.inputs]
    bases = [base for base in ("ONNX Runtime", "original") if base in runners]
    row = {f"{name} / {base}": [ratio(t, name, base) for t in rounds] for name in runners for base in bases}
    row["products"] = [share_of_products(runners["eager"], inputs) for inputs in subject.inputs]
    if subject.original:
        steps = {name: partial(training_step, runners[name]) for name in ("eager", "original")}
        row["step"] = [ratio(interleaved(steps, subject.inputs[1]), "eager", "original")]
    return row


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(ALL_SUBJECTS), help=", ".join(ALL_SUBJECTS))
    parser.add_argument("--prepare", action="store_true", help="export, compile and check, but time nothing")
    parser.add_argument("--peers", action="store_true", help="time onnx2pytorch and onnx2fx too")
    parser.add_argument("--chart", type=Path, help="draw the figures into this image")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows: dict[str, Row] = {}
    for name in arguments.names:
        torch.manual_seed(0)
        folder, began = arguments.folder / name, time.perf_counter()
        folder.mkdir(parents=True, exist_ok=True)
        subject = ALL_SUBJECTS[name](folder / "model.onnx")
        runners = checked_runners(subject, folder, arguments.peers)
        if not arguments.prepare:
            rows[name] = measure(subject, runners)
        print(f"{name}: {time.perf_counter() - began:.0f} s", flush=True)
        del subject, runners
    if rows:
        print(f"\nThreads: {torch.get_num_threads()}\n\n{tables(rows)}")
        if arguments.chart:
            draw(rows, arguments.chart)


if __name__ == "__main__":
    main()

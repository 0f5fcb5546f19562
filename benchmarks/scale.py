"""How conversion scales: with the weights, with the nodes, in each form of graph, and at start-up.

    python benchmarks/scale.py [weights] [nodes] [forms] [memory] [models] [startup]
        [--against SRC] [--model FILE...] [--count 200] [--gigabytes 5] [--scratch DIR]

`--against` is the `src` folder of another version, which runs in turn with this one in `nodes`, `models`
and `startup`. `models` times the files given by `--model`, or else Kokoro and MiniLM, which it downloads.
`memory` traces the allocations of each form, which is slow, so it runs only when it is named.
`weights` needs Linux, for its memory figures, and room for twice the model; its files are removed afterwards.
"""

import argparse
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
from graph_forms import FORMS
from onnx import TensorProto, helper

import unonnx

UNONNX = [sys.executable, "-m", "unonnx"]
COPY = [sys.executable, "-c", "import shutil, sys; shutil.copyfile(*sys.argv[1:])"]
WIDTH = 4096
OWN = Path(unonnx.__file__).parents[1]
MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
# Prints the seconds that `convert` takes once the imports are done: in all, and until it begins to write.
TIMED = """
import gc, sys, time, unonnx, unonnx.targets.torch.target
gc.set_threshold(5_000_000)  # as the command does
convert, began = unonnx.convert, {}
start = time.perf_counter()
convert(*sys.argv[1:], progress=lambda step: began.setdefault(step, time.perf_counter()))
print(time.perf_counter() - start, began["Writing"] - start)
"""


def environment(source, folder):
    """Each version runs from bytecode, as it does once it is installed."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return kept | {"PYTHONPATH": str(source), "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode")}


def measure(*command, cwd=None, env=None):
    """Seconds, and the peak of anonymous memory in MB."""
    peak, start = 0, time.perf_counter()
    process = subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.DEVNULL)
    status = Path(f"/proc/{process.pid}/status")
    while process.poll() is None:
        for line in status.read_text().splitlines() if status.exists() else ():
            if line.startswith("RssAnon:"):
                peak = max(peak, int(line.split()[1]) * 1024 / 1e6)
        time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak


def settle():
    """So that no run pays for the last one's writes, or gains from the memory that it has just freed."""
    os.sync()
    time.sleep(5)


def save(path, nodes, weights, width):
    last = nodes[-1].output[0]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]) for name in ("x", last))
    graph = helper.make_graph(nodes, "benchmark", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def run_package(folder, width):
    """Import, load and run once, which touches every weight."""
    script = (
        f"import torch; from out import load; torch.set_grad_enabled(False); load()(torch.ones(1, {width}))"
    )
    return measure(sys.executable, "-c", script, cwd=folder)


def weights(folder, options):
    """A stack of MatMuls. Every weight is transposed on its way into nn.Linear: the hard case."""
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    nodes, tensors, current = [], [], "x"
    with (folder / "weights.bin").open("wb") as file:
        for i in range(max(round(options.gigabytes * 1e9 / matrix.nbytes), 1)):
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {
                "location": "weights.bin",
                "offset": file.tell(),
                "length": matrix.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
            matrix[0, 0] = i / WIDTH
            file.write(matrix.data)
            nodes.append(helper.make_node("MatMul", [current, tensor.name], [f"m{i}"]))
            nodes.append(helper.make_node("Tanh", [f"m{i}"], [current := f"t{i}"]))
        os.fsync(file.fileno())
    save(folder / "model.onnx", nodes, tensors, WIDTH)
    copies, conversions = [], []
    for _ in range(3):
        shutil.rmtree(folder / "out", ignore_errors=True)
        settle()
        copies.append(measure(*COPY, folder / "weights.bin", folder / "copy.bin")[0])
        (folder / "copy.bin").unlink()
        settle()
        conversions.append(measure(*UNONNX, "convert", folder / "model.onnx", "-o", folder / "out"))
    print(f"{len(tensors) * matrix.nbytes / 1e9:.1f} GB of weights")
    for copy, (seconds, memory) in zip(copies, conversions, strict=True):
        ratio = f"{seconds / copy:.2f} times"
        print(f"  copied in {copy:.1f} s, converted in {seconds:.1f} s ({ratio}), {memory:.0f} MB anonymous")
    bare = measure(sys.executable, "-c", "import torch")[1]
    print(f"  load() and one run: {run_package(folder, WIDTH)[1] - bare:.0f} MB anonymous beyond torch's own")


def versions(options):
    return [OWN, options.against.resolve()] if options.against else [OWN]


def compared(times):
    own, *other = times
    return f"{own:.2f} s" + (
        f" ({own / other[0]:.2f} of the other version's {other[0]:.2f} s)" if other else ""
    )


def timed_conversions(model, folder, options, rounds):
    """For each version, its best times in all and until it writes. The last result is this version's."""
    found = {source: [] for source in versions(options)}
    for source in [*found][::-1] * rounds:
        shutil.rmtree(folder / "out", ignore_errors=True)
        command = [sys.executable, "-c", TIMED, model, folder / "out"]
        printed = subprocess.check_output(command, env=environment(source, folder))
        found[source].append(list(map(float, printed.split())))
    return np.array([np.min(times, axis=0) for times in found.values()]).T


def nodes(folder, options):
    for name in ("equal_blocks", "irregular_blocks"):
        times = []
        for count in (5_000, 50_000):
            onnx.save(FORMS[name](count), folder / "model.onnx")
            times.append(timed_conversions(folder / "model.onnx", folder, options, 1)[0])
            print(f"{name}, {count:,} nodes: {compared(times[-1])}")
        print(f"  ten times the nodes take {times[1][0] / times[0][0]:.1f} times as long")
        print(f"  the result imports, loads and runs in {run_package(folder, 8)[0]:.1f} s")


def seconds_for(model, folder):
    gc.collect()
    start = time.perf_counter()
    unonnx.convert(model, folder / "out", force=True)
    return time.perf_counter() - start


def forms(folder, options):
    """The better of two rounds, without the imports."""
    gc.set_threshold(5_000_000)
    print(f"{'form':18}{options.count:>8,}{10 * options.count:>8,}")
    for name, form in FORMS.items():
        pair = form(options.count), form(10 * options.count)
        few, many = np.min([[seconds_for(model, folder) for model in pair] for _ in range(2)], axis=0)
        print(f"{name:18}{few:6.2f} s{many:6.2f} s{many / few:6.1f} times")


def memory(folder, options):
    """The peak of what Python and NumPy allocate."""

    def megabytes(model):
        tracemalloc.start()
        seconds_for(model, folder)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    print(f"{'form':18}{options.count:>9,}{10 * options.count:>9,}")
    for name, form in FORMS.items():
        seconds_for(form(options.count), folder)  # which fills the caches
        few, many = megabytes(form(options.count)), megabytes(form(10 * options.count))
        print(f"{name:18}{few:6.1f} MB{many:6.1f} MB{many / few:6.1f} times")


def models(folder, options):
    files = {"/".join(file.parts[-2:]): file for file in options.model or ()}
    for name, file in (files or {"Kokoro": download(*KOKORO), "MiniLM": download(*MINILM)}).items():
        whole, compiling = timed_conversions(file, folder, options, 3)
        print(f"{name}: {compared(whole)}")
        print(f"  before the files are written: {compared(compiling)}")


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def startup(folder, options):
    commands = {
        "--help": [*UNONNX, "--help"],
        "import onnx": [sys.executable, "-c", "import onnx"],
        "MiniLM": [*UNONNX, "convert", download(*MINILM), "-o", folder / "out"],
    }

    def seconds(command, source):
        shutil.rmtree(folder / "out", ignore_errors=True)
        return measure(*command, env=environment(source, folder))[0]

    for label, command in commands.items():
        rounds = [[seconds(command, source) for source in versions(options)] for _ in range(7)]
        print(f"{label}, as a whole process: {compared(np.median(rounds, axis=0))}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (weights, nodes, forms, memory, models, startup)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="any of: " + ", ".join(parts))
    parser.add_argument("--against", type=Path, help="the src folder of another version")
    parser.add_argument("--model", type=Path, nargs="+", action="extend", help="files for `models`")
    parser.add_argument("--count", type=int, default=200, help="the smaller size of each form")
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--scratch", help="where the temporary files go")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {min(unknown)}")
    if options.against and not (options.against / "unonnx").is_dir():
        parser.error(f"{options.against} has no folder unonnx")
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        for name in options.parts or [name for name in parts if name != "memory"]:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                parts[name](Path(folder).resolve(), options)

"""How conversion scales: with the size of the weights, with the number of nodes, and at start-up.

    python benchmarks/scale.py [weights] [nodes] [startup] [--gigabytes 5] [--scratch DIR]

Each figure is of a whole process. `weights` needs Linux, for its memory figures, and room for
twice the model; its files are removed afterwards. `startup` downloads MiniLM.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

UNONNX = [sys.executable, "-m", "unonnx"]
COPY = [sys.executable, "-c", "import shutil, sys; shutil.copyfile(*sys.argv[1:])"]
WIDTH = 4096


def measure(*command, cwd=None):
    """Seconds, and the peak of anonymous memory in MB."""
    peak, start = 0, time.perf_counter()
    process = subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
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


def weights(folder, gigabytes):
    """A stack of MatMuls. Every weight is transposed on its way into nn.Linear: the hard case."""
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    nodes, tensors, current = [], [], "x"
    with (folder / "weights.bin").open("wb") as file:
        for i in range(max(round(gigabytes * 1e9 / matrix.nbytes), 1)):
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


def chain(count, repeating):
    """Blocks of five nodes without names, either all alike or drawn at random."""
    random = np.random.default_rng(0)
    nodes, tensors, current = [], [], "x"
    for i in range(count // 5):
        first, second = (
            ("Relu", "Tanh") if repeating else random.choice(["Relu", "Tanh", "Sin", "Cos", "Sigmoid"], 2)
        )
        for name, shape in ((f"w{i}", (8, 8)), (f"b{i}", (8,))):
            tensors.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
        nodes += [
            helper.make_node("MatMul", [current, f"w{i}"], [f"m{i}"]),
            helper.make_node("Add", [f"m{i}", f"b{i}"], [f"a{i}"]),
            helper.make_node(first, [f"a{i}"], [f"f{i}"]),
            helper.make_node("Add", [f"f{i}", current], [f"r{i}"]),
            helper.make_node(second, [f"r{i}"], [current := f"s{i}"]),
        ]
    return nodes, tensors


def nodes(folder, _):
    for kind, repeating in (("repeating", True), ("irregular", False)):
        times = []
        for count in (5_000, 50_000):
            save(folder / "model.onnx", *chain(count, repeating), 8)
            times.append(
                measure(*UNONNX, "convert", folder / "model.onnx", "-o", folder / "out", "--force")[0]
            )
        few, many = times
        print(f"{kind} graph: 5,000 nodes in {few:.1f} s, 50,000 in {many:.1f} s ({many / few:.1f} times)")
        print(f"  the result imports, loads and runs in {run_package(folder, 8)[0]:.1f} s")


def startup(folder, _):
    from huggingface_hub import hf_hub_download

    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    commands = {
        "--help": [*UNONNX, "--help"],
        "import onnx": [sys.executable, "-c", "import onnx"],
        "MiniLM": [*UNONNX, "convert", minilm, "-o", folder / "out", "--force"],
    }
    rounds = [[measure(*command)[0] for command in commands.values()] for _ in range(9)]
    for label, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{label}: best {min(times):.2f} s, median {np.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (weights, nodes, startup)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="any of: " + ", ".join(parts))
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--scratch", help="where the temporary files go")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {min(unknown)}")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            parts[name](Path(scratch).resolve(), options.gigabytes)

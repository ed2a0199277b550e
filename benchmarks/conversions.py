"""Reduce a 1.9 GB pair with one converter's mistake, and compare that with one plain check of both models."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path

import onnx

from benchmarks import tables
from benchmarks.measure import Usage, measure
from corpus import hosts
from corpus.bury import save
from corpus.conversions import MISTAKES, plant, without_names
from reducer.base.units import format_bytes

_LIMIT = 600
# One model after the other, the original unoptimised.
_PLAIN_CHECK = """
import numpy as np, onnxruntime as ort

def run(path, optimise):
    options = ort.SessionOptions()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options).run(None, dict(np.load("inputs.npz")))

pairs = zip(run("model.onnx", True), run("original.onnx", False))
print("agree" if all(np.allclose(a, b, 1e-3, 1e-4) for a, b in pairs) else "disagree")
""".strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conversions", description=__doc__)
    parser.add_argument("--mistake", choices=MISTAKES, default="swapped operands")
    parser.add_argument("--width", type=int, default=2813, help="of the 300-node host; the default makes 1.9 GB")
    parser.add_argument("--keep-names", action="store_true", help="the converter leaves the names as they were")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.output) as scratch:
        folder = Path(scratch).resolve()
        with multiprocessing.Pool(1) as pool:  # Whose memory is free again before the measurements.
            pool.apply(_write, (folder, arguments.mistake, arguments.width, arguments.keep_names))
        print(_compare(folder))


def _write(folder: Path, mistake: str, width: int, keep_names: bool) -> None:
    save(plant(hosts.branchy(300, 17, width=width), mistake, wrong=False), folder)[0].rename(folder / "original.onnx")
    converted = plant(hosts.branchy(300, 17, width=width), mistake, wrong=True)
    if not keep_names:
        without_names(converted.model)
    save(converted, folder)


def _check(folder: Path) -> Usage:
    return measure([sys.executable, "-c", _PLAIN_CHECK], folder, _LIMIT)


def _compare(folder: Path) -> str:
    check = min(_check(folder), _check(folder), key=lambda run: run.seconds)  # The first may have waited for the disk.
    command = [sys.executable, "-m", "reducer", "model.onnx", "--against", "original.onnx", "--inputs", "inputs.npz"]
    ours = measure([*command, "--runtime", "ort-cpu", "-o", "out"], folder, _LIMIT)
    if ours.status != 0:
        sys.exit(ours.output)
    row = {
        "Each model": format_bytes((folder / "model.onnx").stat().st_size),
        "One check": f"{check.seconds:.1f} s, {format_bytes(check.tree_bytes)}",
        "Reduction": f"{ours.seconds:.1f} s, {format_bytes(ours.tree_bytes)}",
        "In checks": f"{ours.seconds / check.seconds:.2f}",
        "In a check's memory": f"{ours.tree_bytes / check.tree_bytes:.2f}",
        "Nodes left": " / ".join(_operators(folder / "out" / name) for name in ("model.onnx", "original.onnx")),
        "Zip": format_bytes((folder / "out" / "repro.zip").stat().st_size),
        "The two left": _check(folder / "out").output.strip(),
    }
    return tables.table(list(row), [list(row.values())])


def _operators(path: Path) -> str:
    return ", ".join(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


if __name__ == "__main__":
    main()

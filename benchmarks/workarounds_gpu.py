"""Time `workaround` on TensorRT against one plain check, and confirm its answer on a new input with TensorRT's API.

    python -m benchmarks.workarounds_gpu FOLDER CASE               a case of the corpus, buried in MiniLM
    python -m benchmarks.workarounds_gpu FOLDER MODEL INPUTS.npz   a model that --fp16 breaks

`python -m benchmarks.zoo ZOO smollm2` writes such a model. The exit status is 0 if the answer is confirmed.
"""

from __future__ import annotations

import argparse
import json
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.plain import onnxruntime
from benchmarks.precision_gpu import Command, Engines
from corpus import hosts
from corpus.bury import bury, save
from corpus.shipping import task_named

_ALLOWED = {True: 0.05, False: 0.001}  # The relative error of a row, with and without fp16.


def _buried(name: str, folder: Path) -> tuple[Path, Path]:
    task = task_named(name)
    return save(bury(task.known, hosts.minilm(task.model.opset_import[0].version, 3), model=task.model), folder)


def _new_input(inputs: Path) -> hosts.Arrays:
    """Floats are moved by up to 10%, and tokens come in the reverse order."""
    rng, feed = np.random.default_rng(1), dict(np.load(inputs))
    for name, x in feed.items():
        moved = x * rng.uniform(0.9, 1.1, x.shape) if x.dtype.kind == "f" else np.flip(x) if name == "input_ids" else x
        feed[name] = np.array(moved, x.dtype, order="C")
    return feed


def _shipped(model: Path, out: Path, feed: hosts.Arrays, fp16: bool) -> Any:
    """The outputs that a user gets who follows the answer."""
    found = json.loads((out / "workaround.json").read_text())
    if "parts" in found:
        return runpy.run_path(str(out / "parts/run.py"))["load"]()(feed)
    answer = found.get("together", found)
    engines = Engines(out / "workaround.onnx" if answer["model"] else model, feed, fp16)
    code = [] if fp16 else ["config.clear_flag(trt.BuilderFlag.TF32)"]
    return engines.outputs(engines.build(code if answer is found and found["model"] else answer["setting"]["code"]))


def _worst_row(actual: Any, expected: Any) -> float:
    """The relative error. NaN counts as infinite."""
    ours, theirs = (np.atleast_1d(side).astype(np.float64) for side in (actual, expected))
    errors = np.linalg.norm(ours - theirs, axis=-1) / np.maximum(np.linalg.norm(theirs, axis=-1), 1e-30)
    return float(np.nan_to_num(errors, nan=np.inf).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="?", type=Path)
    parser.add_argument("--seconds", type=float, default=300, help="the limit for each command")
    given = parser.parse_args()
    folder, fp16 = given.folder, bool(given.inputs)
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = (Path(given.model), given.inputs) if fp16 else _buried(given.model, folder)
    seconds, runtime = [], "trt:fp16" if fp16 else "trt:tf32=0"
    for command in (["check"], ["workaround", "-o", folder / "out"]):
        words = ["-m", "reducer", *command, model, "--inputs", inputs, "--runtime", runtime]
        ran = Command(folder / f"{command[0]}.log", given.seconds, *words)
        print(ran.output(), f"{command[0]}: {ran.seconds:.1f} s", flush=True)
        seconds.append(ran.seconds)
    print(f"The workaround took {seconds[1] / seconds[0]:.1f} checks.", flush=True)
    feed, session = _new_input(inputs), onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = zip(session.get_outputs(), session.run(None, feed), strict=True)
    actual = _shipped(model, folder / "out", feed, fp16)
    error = max(_worst_row(actual[output.name], value) for output, value in expected)
    print(f"On a new input, the worst row differs from ONNX Runtime's by {error:.2g} of its size.")
    return int(error > _ALLOWED[fp16])


if __name__ == "__main__":
    sys.exit(main())

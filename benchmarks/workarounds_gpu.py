"""Time `workaround` on TensorRT against one plain check, and confirm its answer on a new input with TensorRT's API.

    python -m benchmarks.workarounds_gpu FOLDER CASE               a case of corpus/more, buried in MiniLM
    python -m benchmarks.workarounds_gpu FOLDER MODEL INPUTS.npz   a model that --fp16 breaks

The exit status is 0 if the answer is confirmed.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.precision_gpu import BAR, Command, Engines, on_ort
from corpus import hosts
from corpus.bury import bury, save
from corpus.shipping import task_named


def _buried(name: str, folder: Path) -> tuple[Path, Path]:
    task = task_named(name)
    return save(bury(task.known, hosts.minilm(task.model.opset_import[0].version, 3), model=task.model), folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="?", type=Path)
    parser.add_argument("--seconds", type=float, default=300, help="the limit for each command")
    given = parser.parse_args()
    folder, runtime = given.folder, "trt:fp16" if given.inputs else "trt:tf32=0"
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = (given.model, given.inputs) if given.inputs else _buried(given.model, folder)
    seconds = []
    for command in (["check"], ["workaround", "-o", folder / "out"]):
        words = ["-m", "reducer", *command, model, "--inputs", inputs, "--runtime", runtime]
        ran = Command(folder / f"{command[0]}.log", given.seconds, *words)
        print(ran.output(), f"{command[0]}: {ran.seconds:.1f} s", flush=True)
        seconds.append(ran.seconds)
    print(f"The workaround took {seconds[1] / seconds[0]:.1f} checks.", flush=True)
    found, rng = json.loads((folder / "out/workaround.json").read_text()), np.random.default_rng(1)
    feed = {
        name: (x * rng.uniform(0.9, 1.1, x.shape)).astype(x.dtype) if x.dtype.kind == "f" else x
        for name, x in np.load(inputs).items()
    }
    shutil.copy(folder / "out/workaround.onnx" if found["model"] else model, folder / "fp32.onnx")
    engines = Engines(folder, feed, on_ort(Path(model), feed), fp16=bool(given.inputs))
    score = engines.score(engines.build([] if found["model"] else found["setting"]["code"]))
    print(f"On a new input, the cosine with ONNX Runtime is {score:.6f}.")
    return int(not score >= BAR)


if __name__ == "__main__":
    sys.exit(main())

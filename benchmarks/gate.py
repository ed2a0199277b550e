"""Time a passing `check` beside a plain script, and ten models in one call beside ten calls.

python -m benchmarks.gate MODEL
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_PLAIN = """
import sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
sessions = ort.InferenceSession(sys.argv[1]), ort.InferenceSession(sys.argv[1], options)
feeds = {each.name: np.ones((1, 8), np.int64) for each in sessions[0].get_inputs()}
assert np.allclose(*(session.run(None, feeds)[0] for session in sessions), 1e-3, 1e-3)
"""
_CHECK = [sys.executable, "-m", "reducer", "check"]


def seconds(*words: str | Path) -> float:
    began = time.monotonic()
    subprocess.run(words, check=True, capture_output=True)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a text encoder, such as MiniLM")
    model = parser.parse_args().model
    alone = [*_CHECK, model, "--against", "ort-cpu:opt=none", "--shapes", "batch_size=1,sequence_length=8"]
    commands = {"plain script": [sys.executable, "-c", _PLAIN, model], "check": [*_CHECK, model], "only the two": alone}
    rounds = [[seconds(*words) for words in commands.values()] for _ in range(5)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name}: {median:.2f} s, {median / medians[0]:.1f} times the script")
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(model, Path(folder, f"{number}.onnx")) for number in range(10)]
        apart, together = sum(seconds(*_CHECK, each) for each in copies), seconds(*_CHECK, *copies)
    print(f"ten calls: {apart:.1f} s; one call: {together:.1f} s, which is {together / apart:.2f} of that")


if __name__ == "__main__":
    main()

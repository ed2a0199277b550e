"""Run NNSmith's own fuzzing loop on ONNX Runtime, and count what it made as we count our own campaigns.

    python -m benchmarks.nnsmith_fuzz NNSMITH_PYTHON FOLDER SECONDS

NNSMITH_PYTHON is an interpreter with nnsmith[torch,onnx] and onnxruntime.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import onnx

from reducer.graph.case import Case
from reducer.jobs.fuzz.index import CampaignIndex

# NNSmith 0.1.0 predates PyTorch's new exporter, and calls a private function that onnx has since removed.
_PROGRAM = """
import functools, onnx, torch
onnx._serialize = lambda model: model.SerializeToString()
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
from nnsmith.cli.fuzz import main
main()
"""


def main(python: str, folder: Path, seconds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    options = [
        "model.type=onnx",
        "backend.type=onnxruntime",
        "mgen.max_nodes=10",
        "fuzz.seed=1",
        f"fuzz.time={seconds}s",
    ]
    command = [python, "-c", _PROGRAM, *options, "fuzz.root=reports", "fuzz.save_test=tests", "debug.viz=false"]
    subprocess.run(command, cwd=folder, env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"}, check=True)
    index = CampaignIndex({})
    for path in folder.glob("tests/*/model.onnx"):
        index.cover(Case.of(onnx.load(path, load_external_data=False)))
        index.models += 1
    reports = len(list(folder.glob("reports/bug-*")))
    print(f"{index.models} models, {len(index.operators)} operators, {len(index.pairs)} pairs, {reports} bug reports")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))

"""Check every model of the zoo, beside a plain check: `python -m benchmarks.healthy FOLDER RUNTIME [NAME...]`."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import judge

_PROVIDERS = {"ort-cpu": {}, "ort-cuda": {"provider": "CUDAExecutionProvider"}}


def row(model: Path, runtime: str) -> str:
    inputs = model.with_name("inputs.npz")
    with tempfile.NamedTemporaryFile("w", suffix=".json") as facts:
        json.dump({"runtime": "onnxruntime", "options": _PROVIDERS[runtime]}, facts)
        facts.flush()
        started = time.monotonic()
        judge.outcome(facts.name, model, inputs)
        plain = time.monotonic() - started
    command = [sys.executable, "-m", "reducer", "check", model, "--inputs", inputs, "--runtime", runtime, "--json"]
    started = time.monotonic()
    found = json.loads(subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout)
    seconds, cause = time.monotonic() - started, found.get("cause")
    verdict = f"{cause['kind']} | {' '.join(cause['evidence'])}" if cause else f"{found['status']} | {found['message']}"
    return f"| {model.parent.name} | {model.stem} | {plain:.1f} | {seconds:.1f} | {seconds / plain:.1f} | {verdict} |"


def main(folder: str, runtime: str, *names: str) -> None:
    print("| Model | Type | Plain check, s | check, s | Ratio | Verdict | Why |")
    for model in sorted(Path(folder).glob("*/*.onnx")):
        if not names or {model.parent.name, f"{model.parent.name}/{model.stem}"}.intersection(names):
            print(row(model, runtime), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

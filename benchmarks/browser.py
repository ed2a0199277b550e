"""Reduce the corpus's cases for the browser, each buried in 130 nodes, and work round them.

python -m benchmarks.browser [OUT]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from corpus import browser, hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import Known, all_known


def measure(known: Known, folder: Path) -> str:
    model, inputs = save(bury(known, hosts.branchy(120, opset_of(known))), folder)
    out = folder / "out"

    def run(command: str) -> float:
        began = time.monotonic()
        words = [command, str(model), "--inputs", str(inputs), "--runtime", known.runtime, "-o", str(out)]
        with (folder / f"{command}.log").open("wb") as log:
            subprocess.run([sys.executable, "-m", "reducer", *words], stdout=log, stderr=log)
        return time.monotonic() - began

    seconds, _ = run("reduce"), run("workaround")
    same = judge.shows(known.name, out / "model.onnx", out / "inputs.npz")
    page = browser.verdict_of(out / "repro.html")
    found, mended = json.loads((out / "workaround.json").read_text()), out / "workaround.onnx"
    holds = mended.exists() and "RESULT passes" in judge.outcome(known.name, mended, inputs)
    cure = found["model"]["change"] if holds else "Only a setting" if found["setting"] else "None"
    nodes = len(onnx.load(out / "model.onnx").graph.node)
    return f"| `{known.name}` | {nodes} | {seconds:.0f} | {'yes' if same else 'no'} | {page} | {cure} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?")
    arguments = parser.parse_args()
    os.environ["ORT_WEB_PACKAGE"] = str(browser.PACKAGE)
    print("| Case | Nodes left | Seconds | Same failure | `repro.html` | Confirmed workaround |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for known in (known for known in all_known() if known.runtime == "ort-web"):
            print(measure(known, (arguments.out or Path(scratch)) / known.name), flush=True)


if __name__ == "__main__":
    main()

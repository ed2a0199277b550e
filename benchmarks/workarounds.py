"""Ask for a workaround for every known failure, buried, and have a separate script confirm it on new inputs.

python -m benchmarks.workarounds [PATTERN] [--nodes N] [--keep DIR]
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus.shipping import Task, all_tasks

_SECONDS = 300
_PASSES = 3  # The exit status for a model that does not fail.


def interpreter(task: Task, folder: Path) -> Path:
    """One with the release that has the failure."""
    if not task.release:
        return Path(sys.executable)
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    install, is_ort = [*uv, "pip", "install", "--python", str(folder)], task.release.startswith("onnxruntime")
    if task.release.startswith("openvino"):  # Its dependencies include its telemetry.
        subprocess.run([*install, "--no-deps", task.release], check=True)
    others = ["onnxruntime"] if task.release.startswith("openvino") else [task.release, *["onnxruntime"] * (not is_ort)]
    subprocess.run([*install, *others, "onnx", "sympy", *["numpy<2"] * ("==1.17" in task.release)], check=True)
    return folder / "bin/python"


def attempt(task: Task, home: Path, nodes: int) -> str:
    """Print a line on the task, and return how it ended."""
    folder = home / task.known.name.replace("/", "-")
    model, inputs = task.write(folder, nodes)
    python = interpreter(task, folder / "environment")
    own = f"{',' if ':' in task.target else ':'}python={python}" if task.release else ""
    command = [sys.executable, "-m", "reducer", "workaround", str(model), "--inputs", str(inputs), task.flag]
    command += [task.target + own, "-o", str(folder / "out"), "--time-budget", str(_SECONDS), "--json", "-j", "1"]
    command += ["--against", f"ort-cpu:opt=none,python={python}"] if own and task.flag == "--transform" else []
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    (folder / "log").write_text(done.stderr)
    seconds, found = time.monotonic() - started, json.loads(done.stdout or "{}")
    if done.returncode:
        ending, detail = "passes as it is" if done.returncode == _PASSES else "none", found.get("message", "")
    elif problem := task.confirm(model, inputs, folder / "out", python):
        ending, detail = "not confirmed", problem
    else:
        change = found["model"] or found.get("together", {}).get("model")
        ending = "last resort" if found.keys() & {"elsewhere", "transformed"} else "confirmed"
        detail = change["change"] if change else found["setting"]["runtime"] if found["setting"] else ""
    detail = ("" if found.get("verified", True) else "(not called verified) ") + " ".join(detail.split())[:150]
    print(f"{task.known.name:<48} {seconds:5.0f} s  {ending:<15} {detail}", flush=True)
    return ending


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--nodes", type=int, default=40, help="in each host")
    parser.add_argument("--keep", type=Path, help="a folder for the models and the results")
    arguments = parser.parse_args()
    tasks = [task for task in all_tasks() if re.search(arguments.pattern, task.known.name) and not task.needs_gpu]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        endings = Counter(pool.map(lambda task: attempt(task, arguments.keep or Path(scratch), arguments.nodes), tasks))
    print(", ".join(f"{count} {ending}" for ending, count in endings.most_common()))


if __name__ == "__main__":
    main()

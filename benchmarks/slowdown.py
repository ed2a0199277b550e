"""How steady `--fail slow` is: `python -m benchmarks.slowdown [RUNS]`. It is meant for a busy machine."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from corpus import hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import Known

_CASE = "ort-qdq-avgpool-slow"
_HEALTHY_WIDTH = 512  # So that a run takes several times the floor.


def _run(*arguments: object) -> tuple[int, float]:
    started = time.monotonic()
    command = [sys.executable, "-m", "reducer", *map(str, arguments), "--fail", "slow"]
    return subprocess.run(command, capture_output=True).returncode, time.monotonic() - started


def main(runs: int) -> None:
    known, same, alarms = Known.named(_CASE), 0, 0
    wanted = [node.op_type for node in known.model().graph.node]
    print("| Run | Load | Operators | Judged slow | Seconds | Healthy model's exit status | Seconds |")
    with tempfile.TemporaryDirectory() as name:
        slow, inputs = save(bury(known, hosts.branchy(300, opset_of(known))), Path(name, "slow"))
        healthy, its_inputs = save(hosts.branchy(300, opset_of(known), width=_HEALTHY_WIDTH), Path(name, "healthy"))
        for number in range(1, runs + 1):
            out = Path(name, str(number))
            status, seconds = _run(slow, "--inputs", inputs, "-o", out)
            ops = [] if status else [node.op_type for node in onnx.load(out / "model.onnx").graph.node]
            shows = bool(ops) and judge.shows(_CASE, out / "model.onnx", out / "inputs.npz")
            alarm, checking = _run("check", healthy, "--inputs", its_inputs)
            same, alarms = same + (shows and ops == wanted), alarms + bool(alarm)
            reduction = f"{', '.join(ops)} | {shows} | {seconds:.0f}"
            print(f"| {number} | {os.getloadavg()[0]:.1f} | {reduction} | {alarm} | {checking:.0f} |", flush=True)
    print(f"{same} of {runs} reductions ended at {', '.join(wanted)}. {alarms} of {runs} healthy checks did not pass.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)

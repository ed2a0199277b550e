"""Every known failure, buried, as a task for `workaround`: those of `cases/`, of `found/` and of `more/`."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx.parser
from onnx import ModelProto

from corpus import hosts
from corpus.bury import bury, save
from corpus.findings import IN_BROWSER, all_found
from corpus.known import Known, all_known

MORE = Path(__file__).parent / "more"
_TARGETS = {"onnxruntime": "ort-cpu", "onnx-reference": "reference", "openvino": "openvino:precision=f32"}
_RUNTIMES = ("ort-", "trt", "openvino", "reference")
_OLDEST_HOST = 13


@dataclass(frozen=True)
class Task:
    known: Known  # For its name, and for how it is buried.
    model: ModelProto
    target: str  # A runtime or a transform.
    witness: str  # As corpus/confirm.py names it.
    release: str = ""  # For pip, if the pinned one no longer fails.

    @property
    def flag(self) -> str:
        return "--runtime" if self.target.startswith(_RUNTIMES) else "--transform"

    @property
    def needs_gpu(self) -> bool:
        return self.target.partition(":")[0] in ("ort-cuda", "trt")

    def write(self, folder: Path, nodes: int) -> tuple[Path, Path]:
        """The buried model and its inputs. One that is older than any host stands alone."""
        opset = int(self.model.opset_import[0].version)
        if opset < _OLDEST_HOST:
            return save(hosts.Host(self.model, self.known.options["graph_inputs"], []), folder)
        host = hosts.branchy(nodes, opset)
        host.model.ir_version = max(host.model.ir_version, self.model.ir_version)
        return save(bury(self.known, host, model=ModelProto.FromString(self.model.SerializeToString())), folder)

    def confirm(self, model: Path, inputs: Path, folder: Path, python: str | Path = sys.executable) -> str:
        """Why the workaround in the folder does not hold. Empty if it does."""
        command = [python, Path(__file__).with_name("confirm.py"), self.target, self.witness, model, inputs, folder]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900)
        said = (done.stdout.strip() or done.stderr.strip()).splitlines()[-1:]
        return f"status {done.returncode}: {''.join(said)[:200]}" if done.returncode else ""


def all_tasks() -> Iterator[Task]:
    for known in (known for known in all_known() if "cost" not in known.options and not known.is_emulated):
        witness = "onnx-reference" if known.options.get("reference") == "evaluator" else "onnxruntime"
        is_old = bool(known.facts.get("versions_passing")) and not (known.fails_when_pinned or known.on_gpu)
        target = _TARGETS["openvino"] if known.runtime == "openvino" else known.runtime
        yield Task(known, known.model(), target, witness, known.failing_release if is_old else "")
    for path in sorted(MORE.glob("*.json")):
        facts, model = json.loads(path.read_text()), onnx.parser.parse_model(path.with_suffix(".onnxtxt").read_text())
        yield Task(Known(path.stem, facts), model, facts["runtime"], facts["witness"], facts.get("release", ""))
    for found in (found for found in all_found() if found.target != IN_BROWSER):
        model = found.model()
        facts = {
            "options": {"graph_inputs": found.arrays()},
            "keep_outputs": [each.name for each in model.graph.output],
        }
        yield Task(
            Known(f"{found.target}/{found.name}", facts), model, _TARGETS.get(found.target, found.target), found.witness
        )


def task_named(name: str) -> Task:
    return next(task for task in all_tasks() if task.known.name == name)

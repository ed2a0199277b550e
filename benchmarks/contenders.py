"""Run each tool on a prepared subject, and judge its result with corpus/judge.py."""

from __future__ import annotations

import base64
import io
import json
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks.measure import Usage, measure
from benchmarks.subjects import Subject, record_every_tensor
from corpus import judge
from corpus.known import count_nodes

_JUDGE = [sys.executable, judge.__file__]


@dataclass(frozen=True)
class Score:
    seconds: float
    own_bytes: int
    tree_bytes: int
    checks: int = 1
    nodes: int | None = None  # None if the tool left no result.
    bytes: int | None = None
    same: bool = False
    zip_bytes: int | None = None
    trouble: str = ""


def plain_check(folder: Path, limit: float) -> Score:
    """A new process loads the file, then runs it optimised and unoptimised, or builds it."""
    runs = [measure([*_JUDGE, "--run", "case.json", "model.onnx", "inputs.npz"], folder, limit) for _ in range(2)]
    usage = min(runs, key=lambda run: run.seconds)  # The first may have waited for the disk.
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    size = sum(path.stat().st_size for path in (folder / "model.onnx", *folder.glob("*.bin")))
    return Score(usage.seconds, usage.own_bytes, usage.tree_bytes, 1, count_nodes(model.graph), size, True)


def ours(subject: Subject, folder: Path, limit: float, *options: str) -> Score:
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "reducer", "model.onnx", "--inputs", "inputs.npz", "-o", out]
    usage = measure([*command, "--runtime", subject.runtime, *options], folder, limit)
    if usage.status != 0:
        return Score(usage.seconds, usage.own_bytes, usage.tree_bytes, 0, trouble=_trouble(usage))
    return Score(
        usage.seconds,
        usage.own_bytes,
        usage.tree_bytes,
        json.loads((out / "report.json").read_text())["checks"],
        count_nodes(onnx.load(out / "model.onnx").graph),
        sum((out / name).stat().st_size for name in ("model.onnx", "inputs.npz")),
        judge.shows(folder / "case.json", out / "model.onnx", out / "inputs.npz"),
        (out / "repro.zip").stat().st_size if (out / "repro.zip").exists() else None,
    )


def polygraphy(folder: Path, limit: float) -> Score:
    """Bisect, then linear on that result, as its manual advises. Where linear fails, the first result stands."""
    tensors = record_every_tensor(folder)
    runs: list[Usage] = []
    result = None
    for mode in ("bisect", "linear"):
        source, target = result or folder / "model.onnx", folder / f"{mode}.onnx"
        command = [Path(sys.executable).with_name("polygraphy"), "debug", "reduce", source, "-o", target]
        command += ["--mode", mode, *_input_options(source, tensors)]
        if any(folder.glob("*.bin")):
            command += ["--save-external-data", f"{mode}.data"]
        command += ["--fail-code", "1", "--check", *_JUDGE, "case.json", "polygraphy_debug.onnx", tensors]
        runs.append(measure(command, folder, limit - sum(run.seconds for run in runs)))
        if runs[-1].status != 0 or not target.exists():
            break
        result = target
    return Score(
        sum(run.seconds for run in runs),
        max(run.own_bytes for run in runs),
        max(run.tree_bytes for run in runs),
        sum(run.output.count("Running check command") for run in runs),
        count_nodes(onnx.load(result, load_external_data=False).graph) if result else None,
        sum(path.stat().st_size for path in folder.glob(f"{result.stem}.*")) if result else None,
        result is not None and judge.shows(folder / "case.json", result, tensors),
        trouble=_trouble(runs[-1]),
    )


def _input_options(model: Path, tensors: Path) -> list[str]:
    """Give Polygraphy the real values and shapes of the model's inputs."""
    values, sample, shapes = np.load(tensors), {}, []
    for value in onnx.load(model, load_external_data=False).graph.input:
        if value.name in values:
            buffer = io.BytesIO()
            np.save(buffer, values[value.name])
            sample[value.name] = {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}
            if any(not dim.HasField("dim_value") for dim in value.type.tensor_type.shape.dim):
                shapes.append(f"{value.name}:{list(values[value.name].shape)}".replace(" ", ""))
    path = model.with_name("polygraphy-inputs.json")
    path.write_text(json.dumps([sample]))
    # Fixed shapes would hide a failure that needs dynamic ones.
    dynamic_matters = "profile" in json.loads(model.with_name("case.json").read_text())["options"]
    return ["--load-inputs", str(path), *(["--model-input-shapes", *shapes] if shapes and not dynamic_matters else [])]


def _trouble(usage: Usage) -> str:
    if usage.status is None:
        return "stopped at the time limit"
    errors = re.findall(r"\[ONNXRuntimeError\]|^\[!\] .{0,80}|^\w+Error\b.{0,60}", usage.output, re.MULTILINE)
    errors = [text for text in errors if "symbolic_shape_infer" not in text]  # Polygraphy goes on without that.
    return f"exit {usage.status} {''.join(errors[-1:])}".strip() if usage.status else ""

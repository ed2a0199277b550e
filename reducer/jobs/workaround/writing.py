"""The files of a workaround."""

from __future__ import annotations

import contextlib
import textwrap
from pathlib import Path

import msgspec

from reducer.base.files import replacing
from reducer.bundle.edited import write_stamped
from reducer.bundle.report import write_json
from reducer.bundle.templating import render
from reducer.graph.dtypes import is_beyond_numpy
from reducer.graph.save import WeightsFile, write_arrays, write_model
from reducer.jobs.workaround.precision.page import write_page
from reducer.jobs.workaround.report import (
    MODEL,
    PARTIAL_MODEL,
    PARTS,
    RUNNER,
    TRANSFORMED,
    Found,
    WorkaroundReport,
    is_verified,
    model_file,
    works,
)
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.launch import COMMAND
from reducer.sandbox.worker.protocol import CANNOT_RUN, Request

_RUNNER_SECONDS = 3600.0
_INLINE_BYTES = 1 << 30
_REPORT = "workaround.json"


def write(folder: Path, found: Found) -> WorkaroundReport:
    """The report goes first and comes back last, so that it never describes other files than are there."""
    report, kept = found.report, ""
    report["verified"] = is_verified(report)
    (folder / _REPORT).unlink(missing_ok=True)
    for old in (folder / PARTS).glob("part-*.onnx*"):
        old.unlink()
    if found.parts:
        _write_parts(folder / PARTS, found)
    elif found.model and (kept := model_file(report)):
        (folder / f"{kept}.data").unlink(missing_ok=True)
        with replacing(folder / kept) as partial:
            write_model(found.model, partial, WeightsFile(folder / f"{kept}.data"), _INLINE_BYTES)
    for name in {MODEL, PARTIAL_MODEL, TRANSFORMED} - {kept}:  # An earlier run's.
        (folder / name).unlink(missing_ok=True)
        (folder / f"{name}.data").unlink(missing_ok=True)
    if "precision" in report:
        write_page(folder, report)
    write_json(folder / _REPORT, report)
    return report


def _write_parts(folder: Path, found: Found) -> None:
    assert found.model
    folder.mkdir(exist_ok=True)
    loaders: dict[str, str] = {}  # The name of each function, by its code.
    listed = []
    for number, (case, runtime) in enumerate(found.parts):
        path = folder / f"part-{number}.onnx"
        write_model(case, path, WeightsFile(path.with_suffix(".onnx.data")), _INLINE_BYTES)
        shapes = {name: [list(feed.shape)] * 3 for name, feed in case.tensor_feeds.items()}
        shapes |= {name: list(map(list, profile)) for name, profile in case.profiles.items()}
        code = textwrap.dedent(runtime.backend.loading_code(runtime, shapes if case.dynamic else {})).strip()
        loader = loaders.setdefault(code, f"load_{len(loaders)}")
        listed.append((loader, path.name, list(case.free_inputs), list(case.outputs), runtime.portable.label))
    text = render("parts.py.j2", loaders=loaders, parts=listed, outputs=list(found.model.outputs))
    write_stamped(folder / RUNNER, text)


def runner_problem(executor: Executor, folder: Path, found: Found) -> str:
    """Run the script of the parts as a user would. Empty if it works, or if no interpreter here can run it."""
    assert found.model
    launches = [runtime.launch for _, runtime in found.parts]
    can_run = all(CANNOT_RUN not in executor.versions(launch) for launch in launches)
    is_plain = not found.model.container_inputs and not any(
        is_beyond_numpy(x.dtype) for x in found.model.feeds.values()
    )
    if not (can_run and is_plain and len({launch.interpreter for launch in launches}) == 1):
        return ""
    write_arrays(found.model.feeds, inputs := executor.scratch / "parts.npz")
    code = "import sys, numpy, runpy; runpy.run_path(sys.argv[1])['load']()(numpy.load(sys.argv[2]))"
    argv = [launches[0].interpreter, "-c", code, str((folder / PARTS / RUNNER).absolute()), str(inputs)]
    variables = {name: value for launch in launches for name, value in launch.variables(executor.scratch).items()}
    job = Job(COMMAND, Request(argv=argv, cwd=str(executor.scratch), env=variables), timeout=_RUNNER_SECONDS)
    with Executor.run(executor, job) as (reply, _):
        said = "".join(reply.log.strip().splitlines()[-1:])[:300]
        return "" if reply.result.get("status") == 0 else said or "it did not finish"


def written_before(folder: Path) -> WorkaroundReport | None:
    """The report of a finished search whose files are all there."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode((folder / _REPORT).read_bytes(), type=WorkaroundReport)
        needed = [name] if (name := model_file(found)) else []
        needed += (
            (f"{PARTS}/part-{number}.onnx" for number in range(len(found["parts"]["runtimes"])))
            if "parts" in found
            else ()
        )
        is_finished = works(found) and "proof" in found and not found.get("interrupted")
        if is_finished and all((folder / name).exists() for name in needed):
            return found
    return None

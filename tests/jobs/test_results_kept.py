"""Whatever is run on a folder, and in whatever order, a finished result is reused or set aside."""

import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from reducer.base.progress import Progress
from reducer.jobs.explain.job import explain_bundle
from reducer.jobs.reduce.job import reduce_into
from reducer.jobs.workaround.job import work_around
from reducer.session.samples import identity
from reducer.session.settings import Settings
from tests.helpers import buried, case_of, chain, needing, needs_ort, ops, write


class Interrupter(Progress):
    def __init__(self, steps=None):
        self.steps = steps

    def begin(self, step):
        if self.steps is not None:
            self.steps -= 1
            if self.steps == -1:
                raise KeyboardInterrupt


def results_in(out):
    """Each finished product, as the bytes that make it what it is."""
    found = set()
    for folder in [out, *out.glob("previous-*")]:
        report = json.loads((folder / "report.json").read_text()) if (folder / "report.json").exists() else {}
        if report.get("status") == "verified":
            model = (folder / "model.onnx").read_bytes()
            found |= {(name, model) for name in ("repro.zip", "repro.py", "ISSUE.md") if (folder / name).exists()}
            found |= {("explanation", model)} if "explanation" in report else set()
        if (folder / "workaround.onnx").exists():
            found.add(("workaround", (folder / "workaround.onnx").read_bytes()))
    return found


interrupts = st.none() | st.integers(0, 40)
budgets = st.sampled_from([None, None, 0.01, 0.8])


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.temporary = tempfile.TemporaryDirectory()
        root = Path(self.temporary.name)
        buried(root / "in", "ort-divmul-drops-rank", nodes=12)
        self.model, self.inputs, self.out = root / "in/model.onnx", root / "in/inputs.npz", root / "out"
        self.seen = set()

    def teardown(self):
        self.temporary.cleanup()

    @rule(job=st.sampled_from([reduce_into, work_around]), budget=budgets, keep_names=st.booleans(), steps=interrupts)
    def run(self, job, budget, keep_names, steps):
        chosen = Settings(runtime="ort-cpu", inputs=self.inputs, time_budget=budget, keep_names=keep_names)
        with contextlib.suppress(KeyboardInterrupt):
            job(self.out, self.model, chosen, Interrupter(steps))

    @precondition(lambda self: (self.out / "repro.zip").exists())
    @rule(steps=interrupts)
    def explain(self, steps):
        with contextlib.suppress(KeyboardInterrupt):
            explain_bundle(self.out, Settings(), Interrupter(steps))

    @invariant()
    def nothing_finished_is_lost(self):
        now = results_in(self.out)
        assert not [name for name, _ in self.seen - now]
        self.seen = now


TestFolder = needs_ort(Folder.TestCase)
TestFolder.settings = settings(max_examples=4, stateful_step_count=6)


@needs_ort
def test_each_command_builds_on_the_one_before(cli, tmp_path):
    buried(tmp_path / "in", "ort-divmul-drops-rank", nodes=12)
    arguments = ["in/model.onnx", "--inputs", "in/inputs.npz", "--runtime", "ort-cpu", "-o", "out"]
    assert cli(*arguments).status == cli("explain", "out").status == cli("workaround", *arguments).status == 0
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").iterdir() if path.is_file()}
    assert "explanation" in json.loads((tmp_path / "out/report.json").read_text())

    assert cli(*arguments).status == cli("workaround", *arguments).status == 0
    assert tmp_path / "out/workaround.onnx" in files
    assert files == {path: path.stat().st_mtime_ns for path in files}
    assert not list(tmp_path.glob("out/previous-*"))


def test_more_budget_goes_on_from_the_best_case(cli, tmp_path):
    model = write(tmp_path, chain(200, {7: "Erf", 100: "Sin", 190: "Cos"}))
    check = needing("Erf", "Sin", "Cos")
    check[2] = f'sleep 0.02; cksum < "$0" >> {tmp_path}/log; {check[2]}'
    assert cli(model, "-o", "out", "--time-budget", "1.5", "--check", *check).status == 0
    first = set((tmp_path / "log").read_text().splitlines())
    (tmp_path / "log").unlink()

    assert cli(model, "-o", "out", "--check", *check).status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Erf", "Sin", "Cos"]
    assert (
        len(first & set((tmp_path / "log").read_text().splitlines())) <= 2
    )  # What the budget cut off, and the result.
    assert (tmp_path / "out/previous-1/repro.zip").exists()


@pytest.mark.parametrize("now, status, left", [("Sin", 0, ["Sin"]), ("Absent", 3, ["Erf"])])
def test_a_result_that_no_longer_fails_is_not_reused(cli, tmp_path, now, status, left):
    model = write(tmp_path, chain(9, {2: "Erf", 6: "Sin"}))
    check = ["sh", "-c", f'grep -qaf {tmp_path}/word "$0" && exit 1; exit 0', "{}"]
    (tmp_path / "word").write_text("Erf")
    assert cli(model, "-o", "out", "--check", *check).status == 0
    (tmp_path / "word").write_text(now)
    assert cli(model, "-o", "out", "--check", *check).status == status
    assert ops(tmp_path / "out/model.onnx") == left


def test_a_rebuilt_library_makes_another_run(tmp_path):
    library, cases = tmp_path / "ops.so", [case_of(chain(1))]
    chosen, seen = Settings(runtime=f"trt-rtx:plugins={library}"), []
    for content in (b"first", b"first", b"other"):
        library.write_bytes(content)
        seen.append(identity(cases, chosen, {}))
    assert seen[0] == seen[1] != seen[2]

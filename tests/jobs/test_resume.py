"""The coordinator is stopped from outside, as it would be by a user, the kernel or a full disk."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import onnx
import pytest

from reducer.base.errors import ReducerError
from reducer.search.journal import Journal
from tests.helpers import CLI, ENVIRONMENT, chain, needing, ops, write

NEEDED = ["Erf", "Sin", "Cos"]
# Logs each finished check. Once the log is as long as the file `pause` says, it waits to be killed.
CHECK = """
if [ -f pause ] && [ "$(wc -l < log)" -ge "$(cat pause)" ]; then echo $$ > waiting; sleep 600; fi
echo >> log
grep -qa Erf "$0" && grep -qa Sin "$0" && grep -qa Cos "$0" && exit 1
exit 0
"""
COMMAND = [*CLI, "model.onnx", "-o", "out", "--check", "sh", "-c", CHECK, "{}"]


def prepare(folder):
    folder.mkdir(exist_ok=True)
    write(folder, chain(60, {7: "Erf", 30: "Sin", 52: "Cos"}))
    (folder / "log").touch()
    return folder


def finish(folder, **options):
    return subprocess.run(COMMAND, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=300, **options)


def checks(folder):
    return len((folder / "log").read_text().splitlines())


def distinct_runs(folder):
    lines = (folder / "out/.onnx-reduce/journal.jsonl").read_text().splitlines()[1:]
    return len({key for line in lines if (key := json.loads(line)["key"]).startswith("run ")})


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def paused(folder, after):
    (folder / "pause").write_text(str(after))
    (folder / "waiting").write_text("")
    process = subprocess.Popen(COMMAND, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    until(lambda: (folder / "waiting").read_text())
    (folder / "pause").unlink()
    return process


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if str(folder).encode() in (entry / "cmdline").read_bytes() or (entry / "cwd").readlink() == folder:
                found.append(entry.name)
        except OSError:
            continue
    return found


def test_a_killed_run_resumes_without_redoing_a_check(tmp_path):
    whole = prepare(tmp_path / "whole")
    assert finish(whole).returncode == 0
    folder = prepare(tmp_path / "killed")

    for after in sorted(random.Random(1).sample(range(5, checks(whole) - 12), 3)):
        process = paused(folder, after)
        process.kill()
        process.communicate()
        until(lambda: not processes_in(folder))  # No worker outlives the coordinator.
        if (folder / "out/model.onnx").exists():
            assert set(NEEDED) <= set(ops(folder / "out/model.onnx"))
    resumed = finish(folder)

    assert resumed.returncode == 0, resumed.stderr
    assert "resuming" in resumed.stdout
    assert (folder / "out/model.onnx").read_bytes() == (whole / "out/model.onnx").read_bytes()
    # How often the failure's rate is measured depends on the time that a check takes.
    assert checks(folder) - distinct_runs(folder) == checks(whole) - distinct_runs(whole)
    assert {path.name for path in (folder / "out").glob(".*/*")} == {"journal.jsonl", "marks.json"}


def test_ctrl_c_leaves_the_best_result_and_a_changed_model_starts_afresh(tmp_path):
    folder = prepare(tmp_path)
    process = paused(folder, 40)
    busy = finish(folder)
    assert busy.returncode == 2 and "another onnx-reduce is using" in busy.stderr

    process.send_signal(signal.SIGINT)
    assert "the same command resumes" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    best = onnx.load(folder / "out/model.onnx")
    onnx.checker.check_model(best, full_check=True)
    assert set(NEEDED) <= set(ops(best)) and len(best.graph.node) < 60
    assert json.loads((folder / "out/report.json").read_text())["status"] == "unfinished"
    until(lambda: not processes_in(folder))

    write(folder, chain(5, {0: "Cos", 2: "Sin", 4: "Erf"}))
    changed = finish(folder)
    assert changed.returncode == 0 and "starts afresh" in changed.stdout
    assert ops(folder / "out/model.onnx") == ["Cos", "Sin", "Erf"]
    assert onnx.load(folder / "out/previous-1/model.onnx") == best


def test_a_failed_write_is_a_clear_error_and_the_run_resumes(tmp_path):
    """A limit on file size makes the journal's writes fail, as a full disk would."""
    folder = prepare(tmp_path)
    full = finish(folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000)))
    assert full.returncode == 2 and "make room" in full.stderr and "Traceback" not in full.stderr
    resumed = finish(folder)
    assert resumed.returncode == 0 and "resuming" in resumed.stdout
    assert ops(folder / "out/model.onnx") == NEEDED


def test_the_time_budget_gives_a_verified_result_that_is_not_called_minimal(cli, tmp_path):
    ran = cli(
        prepare(tmp_path) / "model.onnx", "-o", "out", "--json", "--time-budget", "0.01", "--check", *needing("Erf")
    )
    report = json.loads(ran.out)
    assert (ran.status, report["status"], report["minimal"]) == (0, "verified", False)


def test_a_journal_survives_a_torn_line(tmp_path):
    path = tmp_path / "journal"
    journal = Journal(path, "run")
    journal.start_writing()
    journal.put("a", 1)
    journal.put("b", 2)
    os.truncate(path, path.stat().st_size - 3)
    assert (Journal(path, "run").get("a"), Journal(path, "run").get("b")) == (1, None)
    assert Journal(path, "another run").get("a") is None


def test_a_newer_journal_is_refused(tmp_path):
    (tmp_path / "journal").write_text('{"journal": 99, "run": "run"}')
    with pytest.raises(ReducerError, match="newer"):
        Journal(tmp_path / "journal", "run")

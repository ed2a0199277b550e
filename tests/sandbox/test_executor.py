import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from reducer.base.errors import ReducerError
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.launch import COMMAND
from reducer.sandbox.memory import Budget
from reducer.sandbox.pool import Cancelled
from reducer.subjects.runtime import Runtime


@pytest.fixture(params=["forked", "started anew"])
def executor(tmp_path, request, monkeypatch):
    monkeypatch.setenv("ONNX_REDUCE_FORK", "1" if request.param == "forked" else "0")
    with Executor(tmp_path, memory_limit=200 << 20) as executor:
        yield executor


def shell(executor, script, **options):
    with executor.run(Job(COMMAND, {"argv": ["sh", "-c", script], "cwd": "."}, **options)) as (reply, _):
        return reply


def test_a_worker_is_reused_until_it_crashes(executor):
    first = shell(executor, "echo $PPID").log
    assert shell(executor, "echo $PPID").log == first
    crash = shell(executor, "echo last words >> /proc/$PPID/fd/2; kill -SEGV $PPID; sleep 60")
    assert (crash.status, crash.code, crash.log) == ("crash", "SIGSEGV", "last words\n")
    second = shell(executor, "echo $PPID").log
    assert second != first
    assert shell(executor, "echo $PPID", fresh=True).log != second


def test_limits(executor):
    assert shell(executor, "sleep 600", timeout=0.2).status == "timeout"
    hog = f"{sys.executable} -c 'import time; x = b\"x\" * (400 << 20); time.sleep(600)'"
    assert shell(executor, hog, timeout=120).status == "memory"
    assert shell(executor, "exit 7").result == {"status": 7}


def test_cancellation(executor):
    cancel = threading.Event()
    threading.Timer(0.2, cancel.set).start()
    with pytest.raises(Cancelled):
        shell(executor, "sleep 600", cancel=cancel)


def test_a_job_that_ran_out_of_memory_beside_another_is_retried_alone(executor, tmp_path):
    """The kernel's answer to a lack of memory is SIGKILL."""
    neighbour = f"cd {tmp_path}; touch busy; while [ ! -f tried ]; do sleep 0.05; done; sleep 0.3; rm busy"
    victim = f"""cd {tmp_path}; while [ ! -f tried -a ! -f busy ]; do sleep 0.05; done
        touch tried; if [ -f busy ]; then kill -KILL $PPID; fi"""
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda script: shell(executor, script, timeout=60), [neighbour, victim]))
    assert [reply.status for reply in replies] == ["ok", "ok"]


def test_the_budget_holds_back_what_does_not_fit():
    budget, entered = Budget(10), threading.Event()

    def enter():
        with budget.reserve(99):
            entered.set()

    with budget.reserve(6), budget.reserve(4):
        threading.Thread(target=enter).start()
        assert not entered.wait(0.1)
    assert entered.wait(60)


def test_workers_take_turns_on_several_gpus(tmp_path):
    """The interpreter here only notes the GPU that it is shown."""
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" >> {tmp_path}/started\n')
    python.chmod(0o755)
    with Executor(tmp_path) as executor:
        executor.warm(Runtime.parse(f"ort-cuda:device=2+5,python={python}").launch, 4)
    devices = [int(line) for line in (tmp_path / "started").read_text().splitlines()]
    assert sorted(devices) == [2, 2, 5, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [("ort-cdua", "did you mean ort-cuda"), ("ort-cpu:opt=3", "none, basic"), ("trt:opt=all", "no setting 'opt'")],
)
def test_a_bad_spec_is_named(text, message):
    with pytest.raises(ReducerError, match=message):
        Runtime.parse(text)


def test_only_the_ends_of_a_flood_of_output_are_stored(executor, tmp_path):
    reply = shell(executor, "echo first; head -c 50000000 /dev/zero | tr '\\0' x; echo last")
    assert reply.log.startswith("first") and reply.log.endswith("last\n")
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 1 << 20


@pytest.mark.parametrize("then", ["true", "sleep 60"])
def test_a_child_in_a_session_of_its_own_ends_with_the_run(tmp_path, then):
    with Executor(tmp_path) as executor:
        script = f"setsid sh -c 'sleep 600 & echo $! > {tmp_path}/pid; wait' > /dev/null 2>&1 &"
        shell(executor, f"{script} while [ ! -s {tmp_path}/pid ]; do sleep 0.01; done; {then}", timeout=3)
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(int((tmp_path / "pid").read_text())).wait(20)


def test_a_limit_below_an_idle_worker_is_named(tmp_path):
    with Executor(tmp_path, 1000) as executor, pytest.raises(ReducerError, match="raise --memory"):
        shell(executor, "true")

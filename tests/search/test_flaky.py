import random
import sys

import pytest

import reducer
from reducer.search.rate import Rate
from tests.helpers import chain, ops, parse, run_script, write

MODEL = chain(40, {5: "Erf", 20: "Sin", 33: "Cos"})
NEEDED = ["Erf", "Sin", "Cos"]


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_that_shows_half_the_time_reduces_like_a_steady_one(seed):
    rng = random.Random(seed)
    result = reducer.reduce(parse(MODEL), lambda m: set(NEEDED) <= set(ops(m)) and rng.random() < 0.5)
    assert ops(result.model) == NEEDED
    rate = result.report["rate"]
    assert 0 < rate["failed"] < rate["runs"]


def test_a_candidate_accepted_by_a_fluke_is_rolled_back():
    flukes = [True]

    def predicate(model):
        return set(NEEDED) <= set(ops(model)) or (len(model.graph.node) <= 3 and bool(flukes) and flukes.pop())

    assert ops(reducer.reduce(parse(MODEL), predicate).model) == NEEDED
    assert not flukes


def test_a_name_is_not_kept_for_one_unlucky_run():
    seen = set()

    def predicate(model):
        """Without the graph's name, a model shows the failure only when it is met again."""
        data = model.SerializeToString()
        shows = model.graph.name == "secret" or data in seen
        seen.add(data)
        return shows and "Erf" in ops(model)

    model = parse(MODEL)
    model.graph.name = "secret"
    assert b"secret" not in reducer.reduce(model, predicate).model.SerializeToString()


# As with a wild read, the first interpreter's later forks all miss the failure.
LIKE_ITS_PARENT = """
import os, pathlib
import onnx, onnx.reference

first = pathlib.Path(__file__).with_name("first")
if not first.exists():
    first.write_text(f"{os.getppid()} {os.getpid()}")
parent, child = map(int, first.read_text().split())

def run(model_path, inputs):
    model = onnx.load(model_path)
    if any(node.op_type == "Erf" for node in model.graph.node) and (os.getppid() != parent or os.getpid() == child):
        raise RuntimeError("a stale pointer")
    outputs = onnx.reference.ReferenceEvaluator(model).run(None, inputs)
    return {value.name: output for value, output in zip(model.graph.output, outputs)}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers fork only on Linux")
def test_a_result_that_one_interpreters_forks_miss_is_verified_in_another(cli, tmp_path, monkeypatch):
    (tmp_path / "engine.py").write_text(LIKE_ITS_PARENT)
    ran = cli(write(tmp_path, chain(3, {1: "Erf"})), "--runtime", "engine.py", "-j", "1", "-o", "out")
    assert ran.status == 0, ran.err
    monkeypatch.setenv("RUNTIME_FILE", str(tmp_path / "engine.py"))
    shown = run_script(tmp_path / "out")
    assert shown.returncode == 1 and "a stale pointer" in shown.stdout + shown.stderr


def test_a_rarer_failure_needs_more_repeats():
    assert 1 == Rate(8, 8).repeats < Rate(20, 24).repeats < Rate(12, 24).repeats < Rate(3, 24).repeats

"""onnx's own operator test models. OPERATOR_TESTS=all takes every one, and not a seeded sample."""

import os
import random
import time
import warnings

import numpy as np
import onnx
import pytest

from reducer.base.progress import Progress
from reducer.bundle.workspace import Workspace
from reducer.graph.case import Case
from reducer.graph.load import load_model
from reducer.graph.save import self_contained
from reducer.graph.scopes import all_nodes
from reducer.jobs.common.bench import Bench
from reducer.jobs.common.runtimes import start_runtimes
from reducer.jobs.common.settings import Settings
from reducer.jobs.reduce.reduction import Reduction

EVERY = os.environ.get("OPERATOR_TESTS") == "all"


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(), key=lambda case: case.name)


def given_inputs(case):
    """None where a value is a sequence or an optional, which only tensors' files cannot hold."""
    values = [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in case.data_sets[0][0]]
    pairs = zip(case.model.graph.input, values, strict=False)
    return {value.name: np.asarray(array) for value, array in pairs if value.type.HasField("tensor_type")}


def reduced(case, op, executor, folder):
    """As `reducer.reduce`, but with workers that are warm already."""
    settings = Settings(predicate=lambda model: op in [n.op_type for n in all_nodes(model)], inputs=given_inputs(case))
    with Workspace(folder) as workspace:
        Reduction(
            Bench.open(settings, start_runtimes(settings, executor), executor, Progress(), workspace.scratch), workspace
        ).run(case.model, time.monotonic())
    return onnx.load(folder / "model.onnx")


def test_models_are_written_back_unchanged_and_reduce_to_their_operator(cases, store, tracer, tmp_path):
    problems = [case.name for case in cases if self_contained(Case.of(load_model(case.model, store))) != case.model]
    for case in cases if EVERY else random.Random(0).sample(cases, 50):
        op = case.model.graph.node[-1].op_type
        try:
            result = reduced(case, op, tracer.executor, tmp_path / case.name)
            onnx.checker.check_model(result)
            # A sequence cannot be fed, so its producers stay, and a body keeps a node or two.
            plain = not any(word in str(case.model) for word in ("Sequence", "Optional", "GRAPH"))
            if op not in [node.op_type for node in all_nodes(result)] or (plain and len(result.graph.node) > 1):
                problems.append(f"{case.name}: {len(result.graph.node)} nodes")
        except Exception as error:
            problems.append(f"{case.name}: {error!r:.300}")
    assert not problems, f"of {len(cases)}:\n" + "\n".join(problems)

"""onnx's own operator test models. OPERATOR_TESTS=all takes every one, and not a seeded sample."""

import os
import random
import warnings

import numpy as np
import onnx
import pytest

from reducer.base.progress import Progress
from reducer.bundle.workspace import Workspace
from reducer.graph.case import Case
from reducer.graph.containers import nest
from reducer.graph.load import load_model
from reducer.graph.save import self_contained
from reducer.graph.scopes import all_nodes
from reducer.jobs.reduce.reduction import Reduction
from reducer.session.runtimes import start_runtimes
from reducer.session.samples import load_cases
from reducer.session.session import Session
from reducer.session.settings import Settings
from reducer.subjects import references
from reducer.subjects.runs import RunOptions

EVERY = os.environ.get("OPERATOR_TESTS") == "all"


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(), key=lambda case: case.name)


def given_inputs(case):
    values = [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in case.data_sets[0][0]]
    return {value.name: given for value, given in zip(case.model.graph.input, values, strict=False)}


def reduced(case, op, executor, folder):
    """As `reducer.reduce`, but with workers that are warm already."""
    settings = Settings(predicate=lambda model: op in [n.op_type for n in all_nodes(model)], inputs=given_inputs(case))
    with Workspace(folder) as workspace:
        Reduction(
            Session.open(settings, start_runtimes(settings, executor), executor, Progress(), workspace.scratch),
            workspace,
        ).run(case.model)
    return onnx.load(folder / "model.onnx")


def test_models_are_written_back_unchanged_and_reduce_to_their_operator(cases, store, runner, tmp_path):
    problems = [case.name for case in cases if self_contained(Case.of(load_model(case.model, store))) != case.model]
    for case in cases if EVERY else random.Random(0).sample(cases, 50):
        op = case.model.graph.node[-1].op_type
        try:
            result = reduced(case, op, runner.executor, tmp_path / case.name)
            onnx.checker.check_model(result)
            # No cut is made at a sequence, so its producers stay, and a body keeps a node or two.
            plain = not any(word in str(case.model) for word in ("Sequence", "Optional", "GRAPH"))
            if op not in [node.op_type for node in all_nodes(result)] or (plain and len(result.graph.node) > 1):
                problems.append(f"{case.name}: {len(result.graph.node)} nodes")
        except Exception as error:
            problems.append(f"{case.name}: {error!r:.300}")
    assert not problems, f"of {len(cases)}:\n" + "\n".join(problems)


def assert_same(actual, expected):
    if isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_every_model_with_a_sequence_or_an_optional_input_is_fed(cases, store, runner, tmp_path):
    """From onnx's own files of test data, and from generated values."""
    writers = {"sequence_type": onnx.numpy_helper.from_list, "optional_type": onnx.numpy_helper.from_optional}
    chosen = [case for case in cases if any(v.type.WhichOneof("value") in writers for v in case.model.graph.input)]
    assert len(chosen) > 20
    for case in chosen:
        (folder := tmp_path / case.name).mkdir()
        for at, (value, given) in enumerate(zip(case.model.graph.input, given_inputs(case).values(), strict=True)):
            proto = writers.get(value.type.WhichOneof("value"), onnx.numpy_helper.from_array)(given, value.name)
            (folder / f"input_{at}.pb").write_bytes(proto.SerializeToString())
        [fed] = load_cases(case.model, Settings(inputs=folder), None, store)
        run = references.first_outputs(runner.executor, runner.references, fed, RunOptions(60))
        assert run, case.name
        arrays = {name: tensor.array() for name, tensor in run.outputs.items()}
        for value, expected in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
            assert_same(nest(value.name, arrays), expected)
        [generated] = load_cases(case.model, Settings(), None, store)
        assert references.first_outputs(runner.executor, runner.references, generated, RunOptions(60)), case.name

"""Each spelling of a standard operator against the operator itself, on the models that our strategies make of it."""

import contextlib
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import strategies
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.save import self_contained
from reducer.graph.scopes import keep_only
from reducer.jobs.workaround import rewrites
from reducer.jobs.workaround.rewrites.writer import Sheet
from reducer.tracing.trace import Trace
from tests.helpers import evaluate

EXAMPLES = int(os.environ.get("SPELLING_EXAMPLES", 24))
TYPES = [TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL]
OPERATORS = sorted(op for module in vars(rewrites).values() if hasattr(module, "SPELLINGS") for op in module.SPELLINGS)


def with_constant_operands(model, feeds):
    """Most spellings need an operand such as `axes` to be a constant, as it is in real models."""
    for value in model.graph.input[1:]:
        if feeds[value.name].size <= 8:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
    keep_only(model.graph.input, lambda value: value.name in feeds)


def is_plain(layer):
    """Only the evaluator takes a recurrent layer with the batch first, and it ignores these parts of one."""
    ignored = {"activations", "clip", "input_forget"}
    return not (any(layer.input[4:5]) or any(entry.name in ignored for entry in layer.attribute))


def opinions(model, feeds):
    """Each of the two has faults of its own, so a spelling may agree with either."""
    with contextlib.suppress(Exception):
        yield list(evaluate(model, feeds).values())
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        yield ReferenceEvaluator(model).run(None, feeds)


def agree(ours, theirs):
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if np.shape(ours) != np.shape(theirs) or theirs.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    return np.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * size, equal_nan=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", OPERATORS)
def test_a_spelling_computes_what_the_operator_does(op, runner):
    spellings = rewrites.LIBRARY["", op]
    proven = [0] * len(spellings)
    for number in range(20 * EXAMPLES):
        if number >= EXAMPLES and all(proven):
            break
        if not (drawn := strategies.variant(0, number, ops=[op], dtypes=TYPES, opsets=range(12, 25))):
            continue
        model, feeds = drawn
        if b"SAME" in (text := model.SerializeToString()) and b"dilations" in text and op == "MaxPool":
            continue  # Both references pad this wrongly; see corpus/found.
        if op in ("Shrink", "Resize"):  # Both references take large integers through floats.
            feeds = {name: x.clip(-9999, 9999) if x.dtype.kind == "i" else x for name, x in feeds.items()}
        with_constant_operands(model, feeds) if number % 4 else None
        case = Case.of(model).replace(feeds={name: runner.store.put(value) for name, value in feeds.items()})
        base, expected = Candidate(case, Trace(runner, case)), list(opinions(model, feeds))
        for at, spelling in enumerate(spellings if expected else ()):
            sheet = Sheet(base, {})
            places = [place for place in sheet.draft.places.values() if place.node.op_type == op]
            if not (places and sheet.replace(places[0], spelling)):
                continue
            after = self_contained(sheet.finished().case)
            shown = f"spelling {at} of\n{onnx.printer.to_text(model)[:1500]}\n{feeds}"
            onnx.checker.check_model(after, full_check=True)
            if op in ("RNN", "GRU", "LSTM") and not at and not is_plain(model.graph.node[-1]):
                expected += opinions(after, feeds)
                continue
            assert any(agree(ours, theirs) for ours in opinions(after, feeds) for theirs in expected), shown
            proven[at] += 1
    assert all(proven), proven

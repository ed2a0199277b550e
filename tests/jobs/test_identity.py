"""Which findings of a campaign are one bug."""

import pytest

from reducer.backends.tensorrt.backend import RTX
from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.jobs.fuzz.identity import Bug, Likeness
from reducer.jobs.fuzz.needs import EMPTY, EXTREME


def error(message, stage=Stage.BUILD):
    return Failure(Kind.ERROR, stage, "Error Code 10", message=message)


def bug(failure, ops, *needs, cure=""):
    return Bug(failure, tuple(ops.split()), frozenset(cure.split()), frozenset(needs))


VAGUE, SPECIFIC = error("Could not find any implementation for node n0"), error("a.cpp:12: CHECK(is_const()) failed")
WRONG, SHAPE = (Failure(Kind.MISMATCH, Stage.RUN, code, difference=Difference("y")) for code in ("values", "shape"))
CRASH = Failure(Kind.CRASH, Stage.BUILD, "SIGSEGV")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (bug(SPECIFIC, "Conv"), bug(SPECIFIC, "MaxPool")),
        (bug(error("no Half kernel for Cos"), "Cos"), bug(error("no Int32 kernel for Sin"), "Sin")),
        (bug(SHAPE, "Acos", EMPTY), bug(SHAPE, "CastLike", EMPTY)),
        (bug(VAGUE, "Conv Mul"), bug(VAGUE, "Conv Mul Add Relu")),
        (bug(WRONG, "ReduceMax", EXTREME, "integers"), bug(WRONG, "ReduceSum", EXTREME, "integers")),
        (bug(WRONG, "AveragePool", "ceil_mode"), bug(WRONG, "AveragePool", "ceil_mode", "count_include_pad")),
        (bug(WRONG, "QuantizeLinear Gather", cure="A"), bug(WRONG, "QuantizeLinear MaxPool", cure="A")),
    ],
)
def test_one_bug(first, second):
    assert Likeness(RTX).is_same(first, second) and Likeness(RTX).is_same(second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (bug(VAGUE, "Conv"), bug(VAGUE, "MaxPool")),
        (bug(WRONG, "Conv Add", cure="A"), bug(CRASH, "Conv Add", cure="A")),
        (bug(WRONG, "Conv Add", cure="A"), bug(WRONG, "Conv Add", cure="B")),
        (bug(WRONG, "Div Mul", "integers", cure="A"), bug(SHAPE, "Div Mul", cure="A")),
        (bug(WRONG, "Resize", "mode=cubic"), bug(WRONG, "Resize", "nearest_mode=ceil")),
        (bug(WRONG, "Mod", "integers"), bug(WRONG, "Mod", "integers", EXTREME)),
        (bug(WRONG, "Mod"), bug(WRONG, "Pow")),
        (bug(SHAPE, "Mul Add Tanh"), bug(SHAPE, "Pow ReduceMean Add Sqrt Div")),
        (bug(WRONG, "Pad"), bug(WRONG, "Pad MaxPool")),
    ],
)
def test_two_bugs(first, second):
    assert not Likeness(RTX).is_same(first, second) and not Likeness(RTX).is_same(second, first)


def test_a_refusal_is_no_finding():
    assert RTX.messages.is_refusal(error("Assertion failed: weights must be constant", Stage.PARSE))
    for limit in ("No support for kREFLECT slice mode with Myelin", "but fp16 is not configured in the builder"):
        assert RTX.messages.is_refusal(error(f"Error Code 4: Internal Error ({limit})"))
    assert not RTX.messages.is_refusal(error("Internal Error (Assertion n.outputs.size() == 1 failed.)"))

"""Growing a mistake never makes its verdict milder."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reducer.graph.case import Case
from reducer.judge.judge import Judge
from reducer.subjects.pipeline import steps_for
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime
from tests.helpers import evaluate, needs_ort, pipeline
from tests.judge.conversions import FEEDS, PRECISIONS, network

pytestmark = needs_ort

SEVERITY = ["pass", "rounding", "unknown", "bug"]
MISTAKES = {
    "scale": lambda weight, size: weight * (1 + size),
    "offset": lambda weight, size: weight + size * 0.4,
    "channel": lambda weight, size: weight * (1 + size * (np.arange(weight.shape[-1]) == 3)),
}


def verdict_on(runner, model):
    feeds = {name: runner.store.put(array) for name, array in FEEDS.items()}
    case = Case.of(model).replace(feeds=feeds, original=Case.of(network()).replace(feeds=feeds))
    runtime = Runtime("ort-cpu")
    subject = pipeline(runner.executor, runtime, runner.references, steps=steps_for(runtime, has_original=True))
    _, comparison = Judge(subject, runner).examined(case, RunOptions(60))
    return comparison.blame.kind if comparison.failures else "pass"


@pytest.mark.parametrize("precision", PRECISIONS)
@settings(max_examples=5)
@given(kind=st.sampled_from(list(MISTAKES)), weight=st.sampled_from(["w1", "b1", "w2", "b2"]), start=st.floats(1, 4))
def test_a_growing_mistake_goes_from_a_pass_to_a_bug(runner, precision, kind, weight, start):
    sizes = [0, *(start * 4.0 ** np.arange(-6, 1, 1 + (precision in ("fp32", "fp16"))))]
    models = [network(precision, **{weight: lambda w, size=size: MISTAKES[kind](w, size)}) for size in sizes]
    verdicts = [verdict_on(runner, model) for model in models]
    assert verdicts[0] == "pass" and verdicts == sorted(verdicts, key=SEVERITY.index)

    true, honest, worst = (evaluate(model, FEEDS)["y"] for model in (network(), models[0], models[-1]))
    if np.linalg.norm(worst - honest) > 4 * np.linalg.norm(honest - true):
        assert verdicts[-1] == "bug"

import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from reducer.base.progress import Progress
from reducer.edits.cut import Cut, Feed
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.save import self_contained
from reducer.judge.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import Verdict
from reducer.search.driver import Search
from reducer.search.journal import Journal
from reducer.subjects.function import FunctionSubject
from reducer.subjects.runs import RunOptions
from reducer.tracing.trace import Trace
from tests.helpers import evaluate, noise
from tests.search.graphs import models

FEEDS = {"x": noise(2, 4), "y": noise(2, 4) + 1}


def start(model, runner):
    case = Case.of(model).replace(feeds={name: runner.store.put(array) for name, array in FEEDS.items()})
    return Candidate(case, Trace(runner, case))


class StrictOracle(Oracle):
    """Notes what the product's own validation turns away, which would otherwise go unseen."""

    def check(self, candidate, parent, cancel):
        verdict = super().check(candidate, parent, cancel)
        assert verdict is not Verdict.INVALID or candidate.facts is not parent.facts, onnx.printer.to_text(
            candidate.case.model()
        )
        return verdict


@settings(max_examples=25)
@given(models(min_nodes=3, max_nodes=40), st.data())
def test_every_candidate_is_valid_and_the_result_is_minimal(runner, model, data):
    # A sequence cannot be fed, so a node that reads one brings its producer along.
    names = [node.name for node in model.graph.node if node.op_type != "SequenceAt"]
    needed = data.draw(st.sets(st.sampled_from(names), min_size=1, max_size=4))
    broken = []

    def predicate(candidate, inputs):
        try:
            onnx.checker.check_model(candidate, full_check=True)
            if all(value.type.HasField("tensor_type") for value in candidate.graph.output):
                evaluate(candidate, inputs)
        except Exception as error:
            broken.append(f"{error}\n{onnx.printer.to_text(candidate)}")
        return needed <= {node.name for node in candidate.graph.node}

    first, subject = start(model, runner), FunctionSubject(predicate)
    signature = Signature.of(subject.execute(first.case, RunOptions(60)).seen.failures[0], first.case, subject.messages)
    search = Search(
        first,
        StrictOracle(Judge(subject, runner), signature, RunOptions(60), runner, Journal()),
        Progress(),
        lambda _: None,
        keep_names=True,
    )
    search.run()

    assert not broken, broken[0]
    assert {node.proto.name for node in search.best.case.nodes} == needed


@settings(max_examples=60)
@given(models(min_nodes=2), st.data(), st.sampled_from(Feed), st.booleans())
def test_a_cut_changes_no_value(runner, model, data, feed, expose):
    removed = data.draw(st.frozensets(st.integers(0, len(model.graph.node) - 1), min_size=1))
    cut = Cut.apply([Cut(removed, feed, expose)], start(model, runner))
    if cut is None:
        return
    actual = evaluate(self_contained(cut.case), {name: value.array() for name, value in cut.case.feeds.items()})
    whole = onnx.ModelProto.FromString(model.SerializeToString())
    del whole.graph.output[:]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in actual)
    for name, expected in evaluate(whole, FEEDS).items():
        assert repr(actual[name]) == repr(expected)

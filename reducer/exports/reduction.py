"""Record the module as a program, and reduce that with the one search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Stage
from reducer.edits.base import apply, declare_outputs
from reducer.edits.cut import Cut, Feed
from reducer.edits.values import STYLES
from reducer.exports.examination import Examination, Miss
from reducer.exports.program import ProgramFacts, call_of, case_of, position_of, symbols_of
from reducer.exports.subject import ExportSubject, as_compared
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.node import Node
from reducer.graph.store import Store
from reducer.judge.evidence import CauseKind
from reducer.judge.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.passes import bypass, cut, dims, ports, sequence, values, windows
from reducer.passes.base import Context, Mode, Pass, Tier
from reducer.sandbox.worker.exports import AFTER, EXAMPLE, Call, Program, Question
from reducer.search.driver import Search
from reducer.search.journal import Journal
from reducer.subjects.runs import RunOptions

_STRUCTURE = Tier(
    Pass("dropping unused inputs and weights", ports.unused, Mode.HALVE),
    Pass("removing calls", cut.nodes, Mode.HALVE),
    Pass("dropping outputs", ports.outputs, Mode.HALVE),
    Pass("bypassing calls", bypass.same_shape, Mode.HALVE),
    Pass("removing calls, fed otherwise", partial(cut.nodes, feed=Feed.CONSTANT, expose_shared=False), Mode.HALVE),
    whole=True,
)
_DETAILS = Tier(
    Pass("exporting with the failing inputs", sequence.runs, Mode.HALVE),
    Pass("making dimensions static", dims.static, Mode.HALVE),
    Pass("shrinking dimensions", dims.together, Mode.FIRST),
    Pass("shrinking dimensions", dims.each, Mode.LADDER),
    *(Pass("replacing values", partial(values.replace, style=style), Mode.HALVE) for style in STYLES),
    Pass("replacing values", values.refill, Mode.HALVE),
    whole=True,
)


@dataclass
class _Passes:
    OPENING: Sequence[Pass]
    chosen: Sequence[Tier]
    CLOSING: Sequence[Pass] = ()  # A program's source has names of its own.

    def tiers(self, nodes: int) -> Sequence[Tier]:
        return self.chosen


@dataclass(frozen=True)
class Recording:
    """The module's calls for one input, in which the export's failure shows."""

    examination: Examination
    subject: ExportSubject
    whole: Candidate
    places: Sequence[str]

    def place(self, node: Node) -> str:
        return self.places[position_of(node)]

    def line(self, node: Node) -> str:
        """The file and the line alone, which the layers of a model share."""
        return line_of(self.place(node))

    def located(self, start: Candidate, hint: str = "") -> Candidate:
        """The fewest calls that fail, with their real values. `hint` is a place that an error has named."""
        openings = (
            Pass("keeping the nodes that the error names", lambda context: self._keeping(context, hint), Mode.EACH),
            Pass("keeping the nodes that the error names", windows.around_hints, Mode.FIRST),
            Pass("keeping one call of each kind", lambda context: self.repeats(context.case), Mode.EACH),
            Pass("keeping one part of the graph", windows.sliding, Mode.FIRST),
        )
        return self._searched(start, _Passes(openings, [_STRUCTURE]))

    def simplified(self, start: Candidate) -> Candidate:
        return self._searched(start, _Passes((), [_DETAILS, _STRUCTURE]))

    def without(self, start: Candidate, is_gone: Callable[[Node], bool]) -> Candidate | None:
        return apply([Cut(frozenset(node.id for node in start.case.nodes if is_gone(node)))], start)

    def repeats(self, case: Case) -> Iterator[Cut]:
        """The calls that repeat an earlier one's line and arguments."""
        first = {(self.line(node), node.proto.attribute[0].s): node for node in reversed(case.nodes)}
        if len(first) < len(case.nodes) / 2:
            yield Cut(frozenset(case.index.nodes.keys() - {node.id for node in first.values()}))

    def guilty(self, repro: Case, named: str = "") -> Node:
        """The call whose place an error has `named`, one that writes in place, or else the module's rarest."""
        counts = Counter(node.op for node in self.whole.case.nodes)
        direction = -1 if self.subject.trial(repro).raised else 1

        def suspicion(node: Node) -> tuple[int, ...]:
            is_named, writes = self.line(node) == line_of(named), call_of(node)["writes"] is not None
            return is_named, writes, node.op == AFTER, -counts[node.op], direction * position_of(node)

        return max(repro.nodes, key=suspicion)

    def _keeping(self, context: Context, place: str) -> Iterator[Cut]:
        if place:
            yield Cut(frozenset(node.id for node in context.case.nodes if self.line(node) != line_of(place)))

    def _searched(self, start: Candidate, passes: _Passes) -> Candidate:
        session, failure = self.examination.session, self.subject.trial(start.case).failure
        assert failure
        self.subject.sought = failure
        runner = replace(session.runner(self.subject.worker.timeout, Stage.RUN), references=[])
        signature = signature_of(failure, start.case, self.subject)
        oracle = Oracle(Judge(self.subject, runner), signature, RunOptions(runner.timeout), runner, Journal())
        search = Search(
            start,
            oracle,
            session.progress,
            lambda _: None,
            seed=session.settings.seed,
            deadline=session.settings.deadline,
            keep_names=True,
            pass_list=passes,
        )
        search.run()
        return search.best


def signature_of(failure: Failure, case: Case, subject: ExportSubject) -> Signature:
    return Signature.of(as_compared(failure), case, subject.messages, significant=False)


def line_of(place: str) -> str:
    return place.partition(", in ")[0].partition(": ")[0]


def _trivial(store: Store) -> Case:
    relu = Call(
        function="torch.relu", args=[{"tensor": 0}], kwargs={}, inputs=["x"], outputs=["y"], returns="tensor",
        writes=None, is_view=False,
    )  # fmt: skip
    program = Program(calls=[relu], inputs=["x"], constants=[], outputs=["y"], dims={})
    return case_of(program, {"x": store.put(np.ones(2, np.float32))})


def record(examination: Examination, miss: Miss, seconds: float) -> Recording | None:
    """None if no program shows a failure, so that it lies in the Python around the calls.

    Most need only the failing input. Otherwise the program is exported with the example, and run with that input.
    """
    worker, example = examination.worker, examination.samples.example
    subject = ExportSubject(examination.session, worker, examination.export["options"], seconds)
    sample, subject.exact_types = miss.sample, bool(miss.trial.failure and miss.trial.failure.stage is Stage.VALIDATE)
    if miss.trial.raised and (raised := subject.trial(_trivial(examination.session.store)).raised):
        said = f"{raised['type']}: {raised['message']}\n  {examination.export['place']}"
        raise ReducerError(f"with these options and this interpreter, not even a ReLU can be exported: {said}")
    resized = examination.samples.resized(examination.model)
    probe = sample if sample.is_resized else next(filter(examination.eager, resized), None)
    for recorded in dict.fromkeys([sample, example]):
        found = worker.ask("record", recorded.values, Question(tracks_sizes=probe is not None))
        if found.raised or not (program := found.answer["program"])["calls"]:
            continue
        as_example = {EXAMPLE + at: x for at, x in example.values.items() if recorded is not sample}
        runs = [case_of(program, {**found.values, **each.values}) for each in (recorded, probe or sample, sample)]
        symbols = symbols_of(worker, runs) if probe else {}
        program["dims"] = {name: list(symbols.get(name, ())) for name in program["inputs"]}
        case = case_of(program, {**found.values, **sample.values, **as_example})
        case = case.replace(outputs=declare_outputs(list(case.outputs), facts := ProgramFacts(worker, case, symbols)))
        trial = subject.trial(case)
        if trial.failure and trial.kind is CauseKind.BUG and bool(trial.raised) == bool(miss.trial.raised):
            return Recording(examination, subject, Candidate(case, facts), found.answer["places"])
    return None

"""The exporter as the subject of a search. It is given programs, and fails where their export is unfaithful."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.exports.binding import bind_inputs, fed
from reducer.exports.program import evaluate, program_of, values_of
from reducer.exports.trial import Trial, against_eager, against_module, load_export
from reducer.exports.worker import Answered, Worker
from reducer.graph.case import Case
from reducer.graph.source import rules_of
from reducer.judge.evidence import CauseKind
from reducer.sandbox.worker.exports import Action, Leaf, Question
from reducer.session.session import Session
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Execution, Subject

_LEAST_ALIKE = 0.5  # The share of their words that two messages about one fault have in common.


class ExportSubject(Subject):
    most_repeats = 1
    exact_types = False  # Where a model is invalid, a call before the invalid node may have given it a wrong type.
    sought: Failure | None = None  # What a search starts from.

    def __init__(self, session: Session, worker: Worker, options: Mapping[str, Any], seconds: float = 0) -> None:
        """`options` are torch.onnx.export's, and `seconds` is the limit for one export."""
        self.options, self.worker = dict(options), worker
        self.rules: dict[str, list[str]] = {}  # By case: the optimiser's rules that have made a node of its model.
        self._session, self._seconds, self._trials = session, seconds, dict[str, Trial]()

    def with_options(self, changes: Mapping[str, Any]) -> ExportSubject:
        return ExportSubject(self._session, self.worker, {**self.options, **changes}, self._seconds)

    def execute(self, case: Case, options: RunOptions) -> Execution:
        began, trial = time.monotonic(), self.trial(case)
        failures = (as_compared(trial.failure),) if trial.failure and trial.kind is CauseKind.BUG else ()
        obstacle = "it is invalid for another reason" if self._is_invalid_otherwise(trial.failure) else trial.obstacle
        return Execution(Observation(() if obstacle else failures, invalid=obstacle, seconds=time.monotonic() - began))

    def _is_invalid_otherwise(self, failure: Failure | None) -> bool:
        """A cut can meet a second bug of the exporter, such as one for a module that only returns its input."""
        if not (failure and failure.stage is Stage.VALIDATE and self.sought):
            return False
        ours, theirs = (re.findall(r"\b[A-Za-z]+\b", each.message) for each in (failure, self.sought))
        return self.sought.stage is not Stage.VALIDATE or SequenceMatcher(None, ours, theirs).ratio() < _LEAST_ALIKE

    def trial(self, case: Case) -> Trial:
        if case.key not in self._trials:
            path = self.worker.new_path()
            self._trials[case.key] = replace(self._tried(case, path), comparison=None)
            shutil.rmtree(Path(path).parent, ignore_errors=True)
        return self._trials[case.key]

    def ask(self, action: Action, case: Case, more: Question | None = None) -> Answered:
        question = Question(program=program_of(case), options=self.options, path=self.worker.new_path())
        return self.worker.ask(action, values_of(case), {**question, **(more or {})}, self._seconds)

    def _tried(self, case: Case, path: str) -> Trial:
        truths = [evaluate(self.worker, run, case.outputs, self._seconds) for run in case.runs]
        known = {**case.constants, **case.feeds, **truths[-1].values}
        if raised := next(filter(None, (each.raised for each in truths)), None):
            return Trial(obstacle=f"PyTorch cannot run it: {raised['message']}")
        if not case.outputs.keys() <= known.keys():
            return Trial(obstacle="an output is no plain tensor")
        if raised := self.ask("export program", case, Question(path=path)).raised:
            return Trial.of_error(raised)
        model, feeds = load_export(path), list(case.feeds.values())
        self.rules[case.key] = list(dict.fromkeys(rule for node in model.nodes for rule in rules_of(node.proto)))
        example = {str(at): feed for at, feed in enumerate(case.runs[0].feeds[name] for name in case.feeds)}
        leaves = [Leaf(name=f"x{at}", given=f"x{at}", is_tensor=True, dims=[]) for at in example]
        values = dict(zip(example, feeds, strict=True))
        model = fed(model, bind_inputs(model, leaves, example), values, self._session.store)
        trial = against_eager(self._session, model, [known[name] for name in case.outputs], (), self.exact_types)
        rounded = partial(evaluate, self.worker, case, case.outputs, self._seconds, rounds_otherwise=True)
        return against_module(trial, self._session, truths[-1], rounded)


def as_compared(failure: Failure) -> Failure:
    """A wrong shape may end as an error further on, and a wrong value as NaN. So all wrong models fail alike.

    Of an exporter's error the first sentence counts, since the rest quotes the graph around the call.
    """
    if failure.stage is Stage.TRANSFORM:
        return replace(failure, message=failure.message.partition(". ")[0])
    difference = failure.difference if failure.wrong_values else None
    return Failure(Kind.MISMATCH, Stage.RUN, Wrong.VALUES, message=failure.message, difference=difference)

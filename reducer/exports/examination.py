"""Export the user's module, and try the model on one input after the other."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind
from reducer.exports.binding import bind_inputs, fed
from reducer.exports.samples import Sample, Samples
from reducer.exports.trial import Trial, against_eager, against_module, are_near, load_export
from reducer.exports.worker import Answered, Worker
from reducer.graph.case import Case
from reducer.judge.evidence import CauseKind
from reducer.sandbox.worker.exports import Export, Question
from reducer.session.samples import load_cases
from reducer.session.session import Session
from reducer.session.settings import Settings

_ALWAYS_TRIED = 4  # Made-up inputs. More are tried while they have taken less time than the script.
_LEAST_SECONDS = 5.0


@dataclass(frozen=True)
class Miss:
    trial: Trial
    sample: Sample


class Examination:
    """Of one call of torch.onnx.export, with these `changes` of its options."""

    def __init__(
        self,
        session: Session,
        worker: Worker,
        found: Answered,
        seconds: float,
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        """`seconds` is the script's time before the call."""
        self.session, self.worker, self._found = session, worker, found
        self.export: Export = found.answer["export"]
        self._example_run: Answered | None = None
        self.passed: list[tuple[Sample, Trial]] = []
        self.rejects_sizes = self.is_cut_short = self.orders_ties = False
        session.progress.begin(f"exporting {self.export['name']}")
        made = worker.ask(
            "export", question=Question(changes=dict(changes), path=worker.new_path()) if changes else None
        )
        self.raised, self.path = made.raised, made.answer.get("text", "")
        self._is_aimed, self._before = made.answer.get("warned", False), seconds
        self.seconds = max(_LEAST_SECONDS, seconds + made.reply.seconds)
        self.model = None if self.raised else load_export(self.path)
        self._binding = bind_inputs(self.model, self.export["leaves"], found.values) if self.model else {}
        names = {at: name for name, at in self._binding.items()}
        self.samples = Samples(self.export["leaves"], found.values, names, session.store, session.settings.seed)

    def changed(self, changes: Mapping[str, Any]) -> Examination:
        return Examination(self.session, self.worker, self._found, self._before, changes)

    @cached_property
    def miss(self) -> Miss | None:
        """The first input on which the export is unfaithful."""
        if self.raised:
            self.eager(self.samples.example)
            return Miss(Trial.of_error(self.raised), self.samples.example)
        self.session.progress.begin("comparing the model with the module")
        for count, sample in enumerate(self._listed(), 1):
            if (trial := self._trial(sample)) and trial.failure:
                return Miss(trial, sample)
            self.passed += [(sample, trial)] if trial and trial.comparison else []
            self.session.progress.checked(count)
        return None

    def fed(self, sample: Sample) -> Case:
        assert self.model
        return fed(self.model, self._binding, sample.values, self.session.store)

    def eager(self, sample: Sample, question: Question | None = None) -> Answered | None:
        """None if the module rejects an input that we made up, or one that is frozen."""
        if sample is self.samples.example and not question:
            found = self._example_run = self._example_run or self.worker.ask("run", sample.values)
        else:
            found = self.worker.ask("run", sample.values, question)
        if (raised := found.raised) and sample.is_given and not question:
            where = f"\n  {raised['place']}" * bool(raised["place"])
            raise ReducerError(
                f"the module itself raises on {sample.words}: {raised['type']}: {raised['message']}{where}"
            )
        return None if raised else found

    def judged(self, sample: Sample, truth: Answered) -> Trial:
        return against_eager(
            self.session, self.fed(sample), list(truth.values.values()), truth.answer["numbers"], is_whole=True
        )

    def later_settings(self) -> Settings:
        """For the steps after the export. Unless the user chose the inputs, they get the example and one other."""
        settings = replace(self.session.settings, python=None, script_args=())
        if self._has_own_inputs or not self._binding:
            return settings
        others = [sample for sample, _ in self.passed[1:] if sample.is_resized and not settings.max_shapes]
        chosen = [self.samples.example, *(others[:1] if self._runs_any_size and not self.is_cut_short else ())]
        return replace(settings, inputs=[{name: x.array() for name, x in self.fed(s).feeds.items()} for s in chosen])

    @property
    def _runs_any_size(self) -> bool:
        tested = self.session.runtimes.tested
        return bool(tested and not tested.backend.builds_slowly)

    @property
    def _has_own_inputs(self) -> bool:
        settings = self.session.settings
        return bool(not settings.generates_inputs or settings.shapes or settings.val_range or settings.opt_shapes)

    def _listed(self) -> Iterator[Sample]:
        yield self.samples.example
        settings, session = self.session.settings, self.session
        if self._has_own_inputs:
            cases = load_cases(
                Path(self.path), replace(settings, original=None), None, session.store, session.progress.note
            )
            for number, case in enumerate(cases, 1):
                values = {at: case.feeds[name] for name, at in self._binding.items()}
                words = f"sample {number} of your inputs" if len(cases) > 1 else "your inputs"
                yield Sample({**self.samples.example.values, **values}, words, is_given=True)
        began = time.monotonic()
        for count, sample in enumerate(self.samples.made_up(self.model, self._is_aimed)):
            if settings.out_of_time or (count >= _ALWAYS_TRIED and time.monotonic() - began > self.seconds):
                self.is_cut_short = True
                return
            yield sample

    def _trial(self, sample: Sample) -> Trial | None:
        """None for a made-up input that the module rejects, or on which it is of no use itself."""
        truth = self.eager(sample)
        if not truth or not (sample.is_given or self._is_finite(truth)):
            self.rejects_sizes |= sample.is_resized
            return None
        trial = self.judged(sample, truth)
        if (
            trial.failure
            and "TopK" in self.fed(sample).ops
            and (stable := self.eager(sample, Question(mode="stable order")))
        ):
            trial = self.judged(sample, truth := stable)
            self.orders_ties |= sample.is_given and not trial.failure
        rounded = partial(self.eager, sample, Question(mode="other rounding"))
        trial = against_module(trial, self.session, truth, rounded)
        if sample.is_given or not trial.failure:
            return trial
        is_by_chance = trial.failure.kind is not Kind.NAN and self._is_by_chance(sample, truth)
        return trial if trial.kind is CauseKind.BUG and not is_by_chance else None

    def _is_finite(self, truth: Answered) -> bool:
        """Or else no finer than for the example."""
        usual = self.passed[0][1].comparison if self.passed else None
        was_finite = usual is None or all(each.finite for each in usual.expected.values())
        return not was_finite or all(each.finite for each in truth.values.values())

    def _is_by_chance(self, sample: Sample, truth: Answered) -> bool:
        """Made-up values may tie. Then the least change moves the module's own outputs, and the model agrees again."""
        if not (near := self.eager(nudged := self.samples.nudged(sample))):
            return False
        return not are_near(near, truth) and not self.judged(nudged, near).failure

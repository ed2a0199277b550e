"""Sort a batch's failures by the cheapest test that will do, so that only new bugs are reduced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reducer.bundle import causes
from reducer.bundle.privacy.scrub import Scrubber
from reducer.edits.base import Edit
from reducer.graph.case import Case
from reducer.graph.node import walk
from reducer.jobs.fuzz import needs
from reducer.jobs.fuzz.fragments import leaves_its_domain
from reducer.jobs.fuzz.identity import Bug, Likeness, symptom
from reducer.jobs.fuzz.index import CampaignIndex, Repeat
from reducer.jobs.fuzz.notes import Notes
from reducer.jobs.fuzz.source import Source
from reducer.jobs.fuzz.tester import Tester
from reducer.jobs.fuzz.trial import OF_CAUSE, Tally, Trial
from reducer.judge.causes.decide import decide
from reducer.judge.causes.diagnosis import Chosen, Diagnosis
from reducer.search.optimisers import disabling

_ENOUGH_REPEATS = 3  # Then whatever that optimiser cures, and that fails in that way, is taken for the same bug.


@dataclass(frozen=True, eq=False)
class Suspect:
    """A failure that looks like a new bug. For one of several nodes, only the reduction can tell."""

    trial: Trial
    bug: Bug | None = None
    spare: Sequence[Edit] = ()  # Each of these keeps the failure.

    @property
    def rank(self) -> tuple[bool, bool]:
        """Least first: one node is quickest to bundle, and a wrong result does more harm than an error."""
        return self.bug is None, not (self.trial.failure and self.trial.failure.in_outputs)


class Triage:
    def __init__(
        self, tester: Tester, index: CampaignIndex, source: Source, known: Sequence[Repeat], scrubber: Scrubber
    ) -> None:
        self.waiting: list[Suspect] = []
        self._tester, self._index, self._source = tester, index, source
        self._known = list(known)
        self._likeness = Likeness(tester.runtime.backend)
        self._notes = Notes(index, tester.session.subject.messages, scrubber)

    def sort(self, trials: Sequence[Trial]) -> None:
        """Settle each, or leave it waiting."""
        tester = self._tester
        if self._source.splices:
            trials = list(tester.pool.map(self._if_defined, trials))
        failing = [trial for trial in trials if not self._settles(trial)]
        failing = [trial for trial in needs.isolated(tester, failing) if not self._settles(trial)]
        examined = list(tester.pool.map(self._examined, failing))
        for trial in (trial for trial in examined if trial.outcome is not Tally.FAILED):
            self.settle(trial)
        bugs = [trial for trial in examined if trial.outcome is Tally.FAILED]
        alone = [trial for trial in bugs if needs.is_one_node(trial.case)]
        for trial, (needed, spare) in zip(alone, needs.needs_of(tester, alone), strict=True):
            assert trial.failure
            bug = Bug(trial.failure, _operators(trial.case), needs=needed)
            if not self.settles_as(trial, bug):
                self.waiting.append(Suspect(trial, bug, spare))
        self.waiting += [Suspect(trial) for trial in bugs if not needs.is_one_node(trial.case)]
        self.waiting.sort(key=lambda suspect: suspect.rank)

    def next_suspect(self) -> Suspect | None:
        """What was found while it waited may explain one."""
        while self.waiting:
            suspect = self.waiting.pop(0)
            if not (self.settles_as(suspect.trial, suspect.bug) if suspect.bug else self._settles(suspect.trial)):
                return suspect
        return None

    def settles_as(self, trial: Trial, bug: Bug) -> bool:
        """Settle it if that bug is known, or waiting."""
        pending = [Repeat(suspect.bug, Tally.KNOWN) for suspect in self.waiting if suspect.bug]
        same = next((each for each in (*self._remembered, *pending) if self._likeness.is_same(bug, each.bug)), None)
        if same:
            self.settle(replace(trial, outcome=same.outcome), bug)
        return same is not None

    def remember(self, bug: Bug, outcome: Tally) -> None:
        bug = replace(bug, failure=replace(bug.failure, log=""))
        if outcome is Tally.NEW:
            self._known.append(Repeat(bug, Tally.KNOWN))
        else:
            self._index.repeats.append(Repeat(bug, outcome))

    def settle(self, trial: Trial, bug: Bug | None = None) -> None:
        self._index.count(trial.outcome)
        self._notes.add(trial)
        if bug:
            self._source.discourage(bug)

    def give_up(self) -> None:
        for suspect in self.waiting:
            self.settle(suspect.trial)
        self.waiting.clear()

    @property
    def _remembered(self) -> list[Repeat]:
        return [*self._known, *self._index.repeats]

    def _settles(self, trial: Trial) -> bool:
        """Without a new experiment, unless one can show that a known cure works."""
        if trial.outcome is Tally.FAILED:
            if repeat := next((each for each in self._remembered if self._explains(each.bug, trial)), None):
                self.settle(replace(trial, outcome=repeat.outcome), repeat.bug)
            return repeat is not None
        takes_no_build = not self._tester.packer or needs.is_one_node(trial.case)
        if trial.outcome is Tally.DISPUTED and takes_no_build and not self._notes.holds(trial):
            return False
        self.settle(trial)
        return True

    def _explains(self, bug: Bug, trial: Trial) -> bool:
        failure, likeness = trial.failure, self._likeness
        assert failure
        likely = likeness.explains(bug, failure, trial.case)
        if not bug.optimisers or not (likely or self._is_worn(bug, trial)):
            return likely
        cured = disabling(self._tester.runtime, trial.case, sorted(bug.optimisers))
        return not self._tester.trials([cured])[0].fails_like(trial)

    def _is_worn(self, bug: Bug, trial: Trial) -> bool:
        if not trial.failure or not trial.failure.in_outputs or symptom(bug.failure) != symptom(trial.failure):
            return False
        alike = [
            each.bug
            for each in self._index.repeats
            if self._likeness.share_a_cure(bug, each.bug) and symptom(each.bug.failure) == symptom(bug.failure)
        ]
        return len(alike) >= _ENOUGH_REPEATS and bug is alike[0]

    def _if_defined(self, trial: Trial) -> Trial:
        """A fragment gets operands that it was not made for, and may divide by zero on the way to a finite output."""
        if trial.failure and trial.failure.in_outputs and leaves_its_domain(trial.case, self._tester.runner):
            return Trial(Tally.OVERFLOW, trial.case)
        return trial

    def _examined(self, trial: Trial) -> Trial:
        """With its cause, which takes only runs of the references."""
        case = trial.case
        assert trial.failure
        judge, runtime, timeout = self._tester.panel.judge_for(trial), self._tester.runtime, self._tester.timeout
        if trial.run:
            judge.observe_run(case, trial.run, timeout)  # The subject need not build it again.
        answer = decide(Diagnosis(judge, runtime, case, trial.failure, timeout, is_repro=True, chosen=Chosen.NOTHING))
        outcome = OF_CAUSE[answer.kind]
        if outcome is Tally.FAILED or outcome is trial.outcome:
            return trial
        return replace(trial, outcome=outcome, remark=causes.summary(answer))


def _operators(case: Case) -> tuple[str, ...]:
    return tuple(inner.op_type for node in case.nodes for inner in walk(node.proto))

"""The lists of failures that get no bundle: limits, disputes, and what there was no time for."""

from __future__ import annotations

import math
from dataclasses import replace

from reducer.bundle.privacy.scrub import Scrubber
from reducer.bundle.text import graph_text
from reducer.graph.case import Case
from reducer.jobs.fuzz.identity import core_of, gist, symptom
from reducer.jobs.fuzz.index import CampaignIndex, Note
from reducer.jobs.fuzz.needs import is_one_node
from reducer.jobs.fuzz.trial import Tally, Trial
from reducer.subjects.messages import MessageReader

_MOST_NOTES = 300
_SHOWN_ELEMENTS = 32
_SHOWN_CHARACTERS = 400


class Notes:
    def __init__(self, index: CampaignIndex, messages: MessageReader, scrubber: Scrubber) -> None:
        self._messages, self._scrubber = messages, scrubber
        self._lists = {
            Tally.REFUSED: index.limits,
            Tally.RESOURCES: index.limits,
            Tally.DISPUTED: index.disputed,
            Tally.FAILED: index.unreduced,
        }

    def holds(self, trial: Trial) -> bool:
        return self._find(trial) is not None

    def add(self, trial: Trial) -> None:
        """Nothing, for an outcome that has no list."""
        notes, case = self._lists.get(trial.outcome), trial.case
        if notes is None:
            return
        if (note := self._find(trial)) is None:
            if len(notes) >= _MOST_NOTES:
                return
            key = self._key(trial)
            note = Note(key=key, outcome=trial.outcome, operators=[], message="", remark="", graph="", nodes=0, count=0)
            notes.append(note)
        note["count"] += 1
        if is_one_node(case):
            note["operators"] = sorted(core_of(case.ops).union(note["operators"]))
        if not note["graph"] or case.size.nodes < note["nodes"]:
            said = (self._messages.cause(trial.failure.message) or trial.failure.code) if trial.failure else ""
            note["message"], note["remark"] = self._scrubber.fields([said[:_SHOWN_CHARACTERS], trial.remark])
            note["graph"], note["nodes"] = _text(case), case.size.nodes

    def _find(self, trial: Trial) -> Note | None:
        """A wrong output of several nodes is put down to one of them that is already noted."""
        key, notes = self._key(trial), self._lists.get(trial.outcome, [])
        spread = trial.failure and trial.failure.in_outputs and not is_one_node(trial.case)
        for note in notes:
            within = note["operators"] and trial.case.ops.issuperset(note["operators"])
            if note["key"] == key or (spread and within and trial.outcome is Tally.DISPUTED):
                return note
        return None

    def _key(self, trial: Trial) -> str:
        """A message tells failures apart. Where there is none, the operators do."""
        failure, case = trial.failure and self._scrubber.failure(replace(trial.failure, log="")), trial.case
        words = gist(self._messages, failure, case.names, case.ops) if failure else []
        return " ".join([trial.outcome, *(symptom(failure) if failure else ()), *(words or sorted(core_of(case.ops)))])


def _text(case: Case) -> str:
    small = {name: feed for name, feed in case.feeds.items() if math.prod(feed.shape) <= _SHOWN_ELEMENTS}
    values = (f"# {name} = {', '.join(map(str, feed.array().flat))}" for name, feed in small.items())
    return "\n".join([f"# opset {case.opset}", graph_text(case, 30), *values])

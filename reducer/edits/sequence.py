"""Edits of the runs that come before the failing one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from reducer.edits.base import Edit, apply, single_runs
from reducer.graph.facts import Candidate


@dataclass(frozen=True)
class DropRun:
    run: int

    @classmethod
    def apply(cls, edits: Sequence[DropRun], base: Candidate) -> Candidate | None:
        dropped = {edit.run for edit in edits}
        earlier = tuple(run for at, run in enumerate(base.case.earlier) if at not in dropped)
        return Candidate(base.case.replace(earlier=earlier), base.facts)


@dataclass(frozen=True)
class InRun:
    """An edit of one run's inputs. It does not apply if it would change the model, which all runs share."""

    run: int
    edit: Edit

    @classmethod
    def apply(cls, edits: Sequence[InRun], base: Candidate) -> Candidate | None:
        runs = []
        for at, run in enumerate(single_runs(base)):
            own = [each.edit for each in edits if each.run == at]
            edited = apply(own, run) if own else None
            runs.append(edited.case if edited and edited.case.model_key == run.case.model_key else run.case)
        case = runs[-1].after(runs[:-1]).replace(profiles=base.case.profiles)
        return Candidate(case, base.facts.renewed(case))

"""Find the least invasive change that makes the whole original model work.

Moves are first tried on the repro, where a check costs little. Those that cure it are carried over to the original.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.files import Report
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, places
from reducer.jobs.explain.factors import option_variations
from reducer.jobs.workaround.moves import DECOMPOSE, FP32, KINDS, ON_INPUTS, Move, is_narrow
from reducer.jobs.workaround.sites import Sites
from reducer.oracle import compare
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import PASSES, outcome_of
from reducer.oracle.runs import Run, run_case
from reducer.oracle.runtime_probe import RuntimeProbe
from reducer.oracle.tolerance import Tolerance
from reducer.oracle.trace import Trace
from reducer.oracle.verdict import RunOptions
from reducer.search import optimisers
from reducer.search.halving import minimise

_CURES_OF_A_KIND = 3  # Each costs several runs of the whole model.
_TIMED_RUNS = 7


@dataclass
class Found:
    case: Case | None = None
    report: Report = field(default_factory=lambda: {"model": None, "setting": None, "tried": []})


class Workaround:
    def __init__(self, oracle: Oracle, original: Case, repro: Case, progress: Progress) -> None:
        self._oracle = oracle
        self._probe = oracle.probe if isinstance(oracle.probe, RuntimeProbe) else None
        self._original = Candidate(original, Trace(oracle.tracer, original))
        self._repro = Candidate(repro, Trace(oracle.tracer, repro))
        self._sites = Sites(original, repro)
        self._progress = progress
        self._found = Found()
        self._outcomes: dict[str, str] = {}

    def find(self) -> Found:
        found, report = self._found, self._found.report
        self._progress.begin("try settings")
        setting = next((case for case in self._settings() if self._try(self._name(case), case)), None)
        if setting:
            report["setting"] = {
                "runtime": self._name(setting),
                "options": dict(setting.options),
                "seconds": self._time(setting),
            }
        for label, moves in self._plans():
            self._progress.begin(label)
            if self._try(f"{label} ({len(moves)} places)" if len(moves) > 1 else label, self._changed(moves)):
                self._progress.begin("find the fewest changes")
                moves = (
                    moves
                    if moves[0].kind == DECOMPOSE
                    else minimise(moves, lambda some: self._judge(self._changed(some)) == PASSES)
                )
                found.case = self._changed(moves)
                if found.case and self._judge(found.case, fresh=True) == PASSES:
                    nodes = [
                        place.node for place in self._sites.everywhere if place.site in {move.site for move in moves}
                    ]
                    report["model"] = {
                        "change": KINDS[moves[0].kind],
                        "nodes": [f"{node.op_type} {node.name or node.output[0]}" for node in nodes],
                        "extra_outputs": [
                            name for name in found.case.outputs if name not in self._original.case.outputs
                        ],
                        "seconds": self._time(found.case),
                    }
                    break
                found.case = None
        report["compared"] = self._expected is not None
        report["original_seconds"] = self._time(self._original.case) if found.case or setting else None
        return found

    def _settings(self) -> Iterator[Case]:
        if self._probe:
            original = self._original.case
            for names in optimisers.culprits(self._oracle, self._repro.case):
                yield optimisers.disabling(original, names)
            yield from (
                original.replace(options=options) for options in option_variations(original, self._probe.runtime)
            )

    def _plans(self) -> Iterator[tuple[str, list[Move]]]:
        ours = list(places(self._repro.case.model().graph))
        for kind, words in KINDS.items():
            if kind == FP32:
                yield from self._precision_plans(ours)
                continue
            moves = [
                (p, Move(kind, p.site, at))
                for p in reversed(ours)
                for at in range(len(p.node.input) if kind in ON_INPUTS else 1)
            ]
            cures: list[Move] = []
            for place, move in moves:
                if len(cures) < _CURES_OF_A_KIND and self._cures_repro(move, f"{place.node.op_type}: {words}"):
                    cures.append(move)
                    for sites in self._sites.widening(place.node):
                        yield f"{place.node.op_type}: {words}", [Move(kind, site, move.position) for site in sites]
        # The repro may have lost what a move needs, such as the reader of an If.
        for kind in ("branches", "unroll"):
            for place in ours:
                for sites in self._sites.widening(place.node) if place.node.op_type in ("If", "Loop") else ():
                    yield f"{place.node.op_type}: {KINDS[kind]}", [Move(kind, site) for site in sites]

    def _precision_plans(self, ours: Sequence[Place]) -> Iterator[tuple[str, list[Move]]]:
        """An overflow may start before the repro's nodes and end after them, so the set grows around them."""
        narrow = [place.site for place in self._sites.everywhere if is_narrow(self._original, place)]
        exact = [site for place in ours for site in self._sites.exact(place.node)]
        alike = [site for place in ours for sites in self._sites.widening(place.node) for site in sites]
        for sites in (exact, self._sites.around(exact, 3), self._sites.around(alike, 3), narrow):
            if chosen := [Move(FP32, site) for site in narrow if site in sites]:
                yield f"nodes around the failure: {KINDS[FP32]}", chosen

    def _cures_repro(self, move: Move, label: str) -> bool:
        changed = Move.apply([move], self._repro)
        if not changed or not self._oracle.guard.is_valid(changed.case, self._repro.case):
            return False
        outcome = outcome_of(self._oracle, changed.case)
        if outcome != PASSES:
            self._note(label, f"on the repro: {outcome}")
        return outcome == PASSES

    def _changed(self, moves: Sequence[Move]) -> Case | None:
        changed = Move.apply(moves, self._original)
        return changed.case if changed and self._oracle.guard.is_valid(changed.case, self._original.case) else None

    def _try(self, label: str, case: Case | None) -> bool:
        if case:
            self._note(label, self._judge(case))
        return self._judge(case) == PASSES

    def _note(self, change: str, outcome: str) -> None:
        if (entry := {"change": change, "outcome": outcome}) not in self._found.report["tried"]:
            self._found.report["tried"].append(entry)

    def _judge(self, case: Case | None, fresh: bool = False) -> str:
        """It must not fail in any way, and must give the outputs that the original gives on the reference."""
        if case is None:
            return "invalid"
        if fresh or case.key not in self._outcomes:
            try:
                outcome = outcome_of(self._oracle, case, fresh)
            except ReducerError as error:  # An option that this release lacks.
                outcome = str(error)
            self._outcomes[case.key] = self._departure(case) or PASSES if outcome == PASSES else outcome
            self._progress.checked(len(self._outcomes))
        return self._outcomes[case.key]

    def _departure(self, case: Case) -> str:
        if self._expected is None:
            return ""
        run = self._run(case)
        run = run if run and run.executed else self._on_reference(case)
        if run is None:
            return "the reference cannot run it"
        actual = {name: tensor for name, tensor in run.outputs.items() if name in self._expected.outputs}
        tolerance = self._probe.tolerance if self._probe else Tolerance()
        found = compare.differences(self._original.case, actual, self._expected.outputs, tolerance)
        return "".join(f"other outputs than the original: {failure.message}" for failure in found[:1])

    @cached_property
    def _expected(self) -> Run | None:
        return self._on_reference(self._original.case)

    def _on_reference(self, case: Case) -> Run | None:
        tracer = self._oracle.tracer
        specs = filter(tracer.executor.works, [*(self._probe.references if self._probe else ()), *tracer.references])
        runs = (run_case(tracer.executor, spec, case, RunOptions(tracer.timeout)) for spec in specs)
        return next((run for run in runs if run.executed), None)

    def _run(self, case: Case, runs: int = 1) -> Run | None:
        if not self._probe or "cannot run" in self._oracle.tracer.executor.versions(self._probe.runtime):
            return None
        question = RunOptions(self._oracle.question.timeout * runs, runs=runs)
        return run_case(self._oracle.tracer.executor, self._probe.runtime.with_options(case.options), case, question)

    def _time(self, case: Case) -> float | None:
        """The best of several runs, without building."""
        run = (
            None
            if case is self._original.case and self._oracle.signature.failure.kind == "hang"
            else self._run(case, _TIMED_RUNS)
        )
        return run.reply.result.get("run_seconds") if run else None

    def _name(self, case: Case) -> str:
        assert self._probe
        return str(self._probe.runtime.with_options(case.options))

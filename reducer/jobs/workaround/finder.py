"""Find the least invasive change that makes the whole original model work.

Moves are first tried on the repro, where a check costs little. Those that cure it are carried over to the original.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind, Stage
from reducer.base.progress import Progress
from reducer.cause.validity import repaired
from reducer.compare import outputs as compare
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, places
from reducer.jobs.workaround.moves import DECOMPOSE, FP32, KINDS, ON_INPUTS, Move, is_narrow
from reducer.jobs.workaround.report import Attempt, ModelChange, SettingChange, WorkaroundReport
from reducer.jobs.workaround.sites import Sites
from reducer.oracle.evidence import CauseKind
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import Outcome, Result, outcome_of
from reducer.oracle.trace import Trace
from reducer.sandbox.worker.protocol import CANNOT_RUN
from reducer.search import optimisers
from reducer.search.halving import minimise
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions

_CURES_OF_A_KIND = 3  # Each costs several runs of the whole model.
_TIMED_RUNS = 7


class WorkaroundFinder:
    def __init__(self, oracle: Oracle, original: Case, repro: Case, timeout: float, progress: Progress) -> None:
        self._oracle = oracle
        # With --from-log, the whole model has not been timed.
        oracle.options = replace(oracle.options, timeout=max(oracle.options.timeout, timeout))
        self._subject = oracle.subject
        self._original = Candidate(original, Trace(oracle.tracer, original))
        self._repro = Candidate(repro, Trace(oracle.tracer, repro))
        self._sites = Sites(original, repro)
        self._progress = progress
        self._tried: list[Attempt] = []
        self._outcomes: dict[str, Outcome] = {}

    def find(self, cause: CauseKind) -> tuple[Case | None, WorkaroundReport]:
        """Also returns the changed model, if a change of the model works."""
        setting, (changed, change) = None, self._repair() if cause is CauseKind.INVALID_MODEL else (None, None)
        if not change and cause is not CauseKind.BAD_INPUT:
            # No option of a builder changes what its parser takes.
            setting = None if self._oracle.signature.failure.stage is Stage.PARSE else self._find_setting()
            changed, change = self._find_change()
        if (change or setting) and self._expected and not self._expected.finite:
            self._progress.note(
                "the model gives NaN or Inf on the reference too, and the workaround does not mend that"
            )
        hangs = self._oracle.signature.failure.kind is Kind.HANG
        return changed, {
            "model": change,
            "setting": setting,
            "tried": self._tried,
            "compared": self._expected is not None and self._expected.finite,
            "original_seconds": self._time(self._original.case) if (change or setting) and not hangs else None,
        }

    def _repair(self) -> tuple[Case | None, ModelChange | None]:
        """If the valid model then fails in another way, the other moves start from it."""
        self._progress.begin("repair the model")
        if not (repair := repaired(self._oracle.tracer.executor, self._original.case)):
            return None, None
        words, case = repair
        if self._try(words, case) and self._judge(case, fresh=True).passes:
            return case, {"change": words, "nodes": [], "extra_outputs": [], "seconds": self._time(case)}
        self._original = Candidate(case, Trace(self._oracle.tracer, case))
        return None, None

    def _find_setting(self) -> SettingChange | None:
        runtime, original = self._subject.runtime, self._original.case
        if runtime is None:
            return None
        self._progress.begin("try settings")
        disabled = (
            optimisers.disabling(runtime, original, names)
            for names in optimisers.culprits(self._oracle, self._repro.case)
        )
        varied = (original.replace(options=options) for options in self._subject.option_variations(original))
        for case in itertools.chain(disabled, varied):
            if self._try(name := str(runtime.with_options(case.options)), case):
                code = runtime.backend.option_code(case.options)
                return {"runtime": name, "options": dict(case.options), "code": code, "seconds": self._time(case)}
        return None

    def _find_change(self) -> tuple[Case | None, ModelChange | None]:
        for label, moves in self._plans():
            self._progress.begin(label)
            if not self._try(f"{label} ({len(moves)} places)" if len(moves) > 1 else label, self._changed(moves)):
                continue
            self._progress.begin("find the fewest changes")
            if moves[0].kind != DECOMPOSE:
                moves = minimise(moves, lambda some: self._judge(self._changed(some)).passes)
            case, sites = self._changed(moves), {move.site for move in moves}
            if case and self._judge(case, fresh=True).passes:
                nodes = [place.node for place in self._sites.everywhere if place.site in sites]
                return case, {
                    "change": KINDS[moves[0].kind],
                    "nodes": [f"{node.op_type} {node.name or node.output[0]}" for node in nodes],
                    "extra_outputs": [name for name in case.outputs if name not in self._original.case.outputs],
                    "seconds": self._time(case),
                }
        return None, None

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
        outcome = outcome_of(self._oracle, changed.case, label)
        if not outcome.passes:
            self._note(label, f"on the repro: {outcome}")
        return outcome.passes

    def _changed(self, moves: Sequence[Move]) -> Case | None:
        changed = Move.apply(moves, self._original)
        return changed.case if changed and self._oracle.guard.is_valid(changed.case, self._original.case) else None

    def _try(self, label: str, case: Case | None) -> bool:
        if case:
            self._note(label, str(self._judge(case)))
        return self._judge(case).passes

    def _note(self, change: str, outcome: str) -> None:
        if (entry := Attempt(change=change, outcome=outcome)) not in self._tried:
            self._tried.append(entry)

    def _judge(self, case: Case | None, fresh: bool = False) -> Outcome:
        """It must not fail in any way, and must give the outputs that the original gives on the reference."""
        if case is None:
            return Outcome(Result.UNKNOWN, "it is not a valid model")
        if fresh or case.key not in self._outcomes:
            try:
                outcome = outcome_of(self._oracle, case, "the whole model, changed", fresh)
            except ReducerError as error:  # An option that this release lacks.
                outcome = Outcome(Result.UNKNOWN, str(error))
            self._outcomes[case.key] = self._against_original(case) if outcome.passes else outcome
            self._progress.checked(len(self._outcomes))
        return self._outcomes[case.key]

    def _against_original(self, case: Case) -> Outcome:
        if self._expected is None:
            return Outcome(Result.PASSES)
        run = self._run(case)
        run = run if run and run.executed else self._on_reference(case)
        if run is None:
            return Outcome(Result.UNKNOWN, "the reference cannot run it")
        actual = {name: tensor for name, tensor in run.outputs.items() if name in self._expected.outputs}
        if found := compare.differences(self._original.case, actual, self._expected.outputs, self._subject.tolerance):
            return Outcome(Result.DIFFERENT, f"other outputs than the original: {found[0].message}")
        return Outcome(Result.PASSES)

    @cached_property
    def _expected(self) -> Run | None:
        return self._on_reference(self._original.case)

    def _on_reference(self, case: Case) -> Run | None:
        tracer = self._oracle.tracer
        trusted = [*self._subject.references, *tracer.references]
        return references.first_outputs(tracer.executor, trusted, case, RunOptions(tracer.timeout))

    def _run(self, case: Case, runs: int = 1) -> Run | None:
        if CANNOT_RUN in self._subject.versions():
            return None
        return self._subject.run(case, RunOptions(self._oracle.options.timeout * runs, runs=runs))

    def _time(self, case: Case) -> float | None:
        run = self._run(case, _TIMED_RUNS)
        return run.reply.result.get("run_seconds") if run else None

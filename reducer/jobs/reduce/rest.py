"""Take the repro's nodes out of the original and look again, since one failure may hide the next."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from reducer.base.errors import DoesNotFail, ReducerError, debugging
from reducer.base.failure import Kind, Stage
from reducer.base.files import write_text
from reducer.base.progress import Progress
from reducer.base.units import plural
from reducer.bundle import private
from reducer.bundle.report import PRIVATE, Rest, RestOutcome, read_private, write_json
from reducer.edits.base import apply
from reducer.edits.cut import Cut
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lookalikes import holders, lookalikes
from reducer.graph.save import write_arrays
from reducer.judge.causes.diagnosis import EXPERIMENT_ERRORS
from reducer.judge.metric import parse_metrics
from reducer.oracle.oracle import SideFinding
from reducer.sandbox.system import command_text
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline, find_baseline
from reducer.session.session import Session, default_timeout, make_subject
from reducer.session.settings import Settings
from reducer.tracing.trace import Trace

# An early failure says little of how long all the rest takes, so the model's size counts too.
_QUICK_SECONDS = 5.0
_QUICK_BYTES = 128 << 20
_QUICK_BUILD_BYTES, _QUICK_BUILD_NODES = 32 << 20, 500
_QUICK_TIMED_NODES = 8
_TIMEOUT = 20.0

Repros = list[list[str]]  # For each, a tensor of each of its nodes.


def load_without(session: Session, samples: Sequence[Case]) -> list[Case]:
    """The samples as `--without` leaves them."""
    path, repros, first = session.settings.without, _earlier_repros(session.settings), samples[0]
    if unknown := [name for names in repros for name in names if name not in first.index.producer]:
        raise ReducerError(f"--without {path} names '{unknown[0]}', which no node of this model makes")
    session.progress.begin("cutting out the earlier repro")
    runner = session.runner(session.settings.timeout or default_timeout(first, None), Stage.RUN)
    cases = [case for sample in samples if (case := _cut(Candidate(sample, Trace(runner, sample)), repros))]
    if not cases:
        raise DoesNotFail(f"nothing of the model is left without the nodes in {path} and their like")
    session.progress.note(f"cut out {plural(first.size.nodes - cases[0].size.nodes, 'node')}, as --without asks")
    return cases


def _earlier_repros(settings: Settings) -> Repros:
    if settings.without is None:
        return []
    try:
        repros = msgspec.json.decode(Path(settings.without).read_bytes(), type=Repros)
    except OSError as error:
        raise ReducerError(f"cannot read --without {settings.without}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        repros = []
    if not (repros and all(repros)):
        raise ReducerError(f'--without {settings.without} must hold lists of tensors in JSON, like [["a", "b"]]')
    return repros


def _cut(whole: Candidate, repros: Repros) -> Case | None:
    case, facts = whole
    groups = (lookalikes(case, facts.types, [case.index.producer[name] for name in names]) for names in repros)
    rest = apply([Cut(frozenset(node.id for group in groups for node in group))], whole)
    return rest.case if rest else None


@dataclass(frozen=True)
class _Look:
    names: list[str]  # A tensor of each node that is left out.
    repeats: int  # Runs that must all pass.
    case: Case
    found: Future[Baseline]


@dataclass
class SecondLook:
    """It writes only to `private.json` and `side-findings/`, once the zip is finished."""

    session: Session
    folder: Path
    source: object  # The model, as the user gave it.
    loaded: Case  # With the inputs that failed, and before `--without` cut anything.
    baseline: Baseline
    whole: Candidate  # The baseline's case, with what the search has traced of it.
    _early: _Look | None = None

    def anticipate(self, best: Case, repeats: int) -> None:
        """The nodes seldom change once sizes and values have their turn, so the rest can be run meanwhile."""
        has_room = self.session.subject.checks_at_once(self.session.settings.workers, Stage.RUN) > 1
        if not self._early and has_room and self._is_quick() and (names := self._names(best)):
            self._early = self._begin(names, repeats)

    def take(self, repro: Case, repeats: int) -> None:
        mine, names = read_private(self.folder), self._names(repro)
        if "rest" in mine or not names:
            return
        rest = self._look(names, repeats) if self._is_quick() else self._leave(names)
        if rest:
            mine["rest"] = rest
            if rest["outcome"] is RestOutcome.FAILS:
                mine["side_findings"].append({"signature": rest["signature"], "command": rest["command"]})
            write_json(self.folder / PRIVATE, mine)

    def _names(self, repro: Case) -> list[str]:
        """Empty if there is no rest."""
        nodes = holders(self.whole.case, repro)
        return [node.outputs[0] for node in nodes if node.outputs] if len(nodes) < len(self.whole.case.nodes) else []

    def _is_quick(self) -> bool:
        runtime, size = self.session.subject.runtime, self.whole.case.size
        settings = self.session.settings
        if runtime is None or settings.from_log is not None or self.baseline.seconds > _QUICK_SECONDS:
            return False
        if settings.out_of_time:
            return False
        if runtime.backend.times_kernels and self.baseline.signature.failure.stage is not Stage.RUN:
            return size.nodes <= _QUICK_TIMED_NODES  # No engine was finished, and timing one layer can take seconds.
        if runtime.backend.builds_slowly:
            return size.bytes <= _QUICK_BUILD_BYTES and size.nodes <= _QUICK_BUILD_NODES
        return size.bytes <= _QUICK_BYTES

    def _begin(self, names: list[str], repeats: int) -> _Look | None:
        try:
            case = _cut(self.whole, [names])
        except EXPERIMENT_ERRORS:
            if debugging():
                raise
            return None
        if case is None:
            return None
        pool = ThreadPoolExecutor(1)
        found = pool.submit(find_baseline, self._open_minded(repeats), [case], Journal())
        pool.shutdown(wait=False)
        return _Look(names, repeats, case, found)

    def _look(self, names: list[str], repeats: int) -> Rest | None:
        self.session.progress.begin("looking at the rest of the model")
        look = self._early
        if not (look and (look.names, look.repeats) == (names, repeats)) and not (look := self._begin(names, repeats)):
            return None
        case = look.case
        rest: Rest = {"outcome": RestOutcome.PASSES, "nodes": self.whole.case.size.nodes - case.size.nodes}
        try:
            signature = look.found.result().signature
        except DoesNotFail:
            if all(feed.finite for name, feed in case.feeds.items() if name not in self.whole.case.feeds):
                return rest
            reason = "they give NaN or Inf on the reference too, which hides what follows"
            return {**rest, "outcome": RestOutcome.UNJUDGED, "reason": reason}
        except ReducerError as error:
            return {**rest, "outcome": RestOutcome.UNJUDGED, "reason": str(error)}
        if signature.failure.kind is Kind.HANG:  # By our short timeout.
            return self._leave(names)
        findings, runtime = {"rest": SideFinding(signature, case)}, self.session.subject.runtime
        [found] = private.write_side_findings(self.folder, findings, runtime, inherited_flags(self.session.settings))
        return {**rest, "outcome": RestOutcome.FAILS, "signature": found["signature"], "command": found["command"]}

    def _open_minded(self, repeats: int) -> Session:
        """For a run with the case's own inputs, in which any failure counts."""
        session, given = self.session, self.session.settings
        settings = Settings(
            runtime=given.runtime,
            against=given.against,
            atol=given.atol,
            rtol=given.rtol,
            metric=given.metric,
            shapes=given.shapes,
            inputs={},
            timeout=_TIMEOUT,
            repeat=repeats,
        )
        subject = make_subject(settings, session.runtimes, session.executor, session.executor.scratch)
        return replace(session, settings=settings, subject=subject, progress=Progress())

    def _leave(self, names: list[str]) -> Rest | None:
        """Make a command that reads the user's own model, so that no weight is copied or traced now."""
        settings, runtime, home = (
            self.session.settings,
            self.session.subject.runtime,
            self.folder / private.SIDE_FINDINGS,
        )
        if not isinstance(self.source, (str, os.PathLike)) or settings.predicate:
            return None
        home.mkdir(exist_ok=True)
        write_text(home / "without.json", json.dumps([*_earlier_repros(settings), names]) + "\n")
        files = [each for each in settings.input_sources if isinstance(each, (str, os.PathLike))]
        if self.loaded.feeds and (not files or len(files) < len(settings.input_sources) or settings.data_loader_script):
            files = [home / "inputs.npz"]
            write_arrays(self.loaded.feeds, files[0])
        words = ["onnx-reduce", os.fspath(self.source), "--without", str(home / "without.json")]
        words += [word for file in files for word in ("--inputs", os.fspath(file))]
        words += ["-o", f"{self.folder.absolute()}-side-rest", *([runtime.flag, str(runtime)] if runtime else [])]
        words += [*self._size_flags(), *inherited_flags(settings)]
        return {"outcome": RestOutcome.NOT_RUN, "command": command_text(words)}

    def _size_flags(self) -> list[str]:
        settings = self.session.settings
        given = {
            "shapes": None if settings.fix_shapes else settings.shapes,
            "minShapes": settings.min_shapes,
            "optShapes": settings.opt_shapes,
            "maxShapes": settings.max_shapes,
            "timeout": settings.timeout,
            "memory": settings.memory,
        }
        flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
        fixed = (f"{name}:[{','.join(map(str, feed.shape))}]" for name, feed in self.loaded.tensor_feeds.items())
        return [*flags, "--model-input-shapes", *fixed] if settings.fix_shapes else flags


def inherited_flags(settings: Settings) -> list[str]:
    """Those that end the command for another failure of the same model."""
    given = {name: getattr(settings, name) for name in ("against", "atol", "rtol")}
    given["metric"] = parse_metrics(settings.metric).get("") if settings.metric else None
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None] + ["--scrub"] * settings.scrub
    return [*flags, "--check", *settings.check] if settings.check else flags

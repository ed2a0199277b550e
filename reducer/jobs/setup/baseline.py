"""Run the original model, and find out how it fails."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import TensorProto

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.progress import Progress
from reducer.graph.case import Case
from reducer.graph.profile import guessed_profiles, shape_flags
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS
from reducer.inputs.generate import recipes
from reducer.jobs.setup.samples import with_generated_inputs
from reducer.jobs.setup.settings import Settings
from reducer.lineup import Lineup
from reducer.oracle.guard import Cache
from reducer.oracle.recorded import confirm, read_recorded
from reducer.oracle.runs import run_case
from reducer.oracle.runtime_probe import BOTH_NON_FINITE, NOT_EXECUTED, RuntimeProbe
from reducer.oracle.signature import Filter, Signature
from reducer.oracle.tolerance import Tolerance
from reducer.oracle.user_probes import CommandProbe, FunctionProbe, trivial_case
from reducer.oracle.verdict import Observation, Probe, RunOptions
from reducer.sandbox.executor import Executor
from reducer.sandbox.spec import Spec
from reducer.search.rate import STEADY_RUNS

_RETRY_SECONDS = 20.0
_PROFILE_AT_FAULT = re.compile(r"profile|API Usage Error|kMAX|kMIN", re.IGNORECASE)
_TF32_SEVERITY = 30.0


@dataclass(frozen=True)
class Baseline:
    case: Case
    probe: Probe
    signature: Signature
    seconds: float
    timeout: float
    attempts: int  # Runs until it failed.


def make_probe(settings: Settings, lineup: Lineup, executor: Executor, scratch: Path) -> Probe:
    if settings.predicate is not None:
        return FunctionProbe(settings.predicate)
    if settings.check:
        return CommandProbe(executor, settings.check, scratch / "check")
    assert lineup.runtime
    if settings.against and lineup.references:
        executor.versions(lineup.references[0])
    tf32 = any(spec.uses_tf32 for spec in (lineup.runtime, *lineup.references))
    return RuntimeProbe(
        executor, lineup.runtime, list(lineup.references), Tolerance(settings.atol, settings.rtol, tf32)
    )


def default_timeout(case: Case, runtime: Spec | None) -> float:
    """Generous, because a model that exceeds it is said to hang. TensorRT may build for many minutes."""
    seconds = 60 + case.size.bytes / 2e6 + case.size.nodes / 50
    return seconds if runtime and runtime.backend != "trt" else 10 * seconds


class Examination:
    """Whatever we chose ourselves, such as inputs or a profile, must not be what makes the model fail."""

    def __init__(
        self,
        settings: Settings,
        lineup: Lineup,
        probe: Probe,
        executor: Executor,
        store: Store,
        cache: Cache,
        progress: Progress,
    ) -> None:
        self._settings = settings
        self._lineup = lineup
        self._probe = probe
        self._executor = executor
        self._store = store
        self._cache = cache
        self._progress = progress
        patterns = [re.compile(pattern) for pattern in settings.fail_regex]
        self._demands = Filter(settings.fail, patterns, settings.fail_code, settings.ignore_fail_code)

    def run(self, samples: Sequence[Case]) -> Baseline:
        """Raise `DoesNotFail` if the model passes, and `ReducerError` if that cannot be told."""
        settings = self._settings
        self._timeout = settings.timeout or default_timeout(samples[0], self._lineup.runtime)
        self._progress.begin("run the original")
        records = read_recorded(settings.expected, samples[0], len(samples)) if settings.expected is not None else []
        failing = (at for at, sample in enumerate(samples) if self._demands.select(self._observe(sample)))
        chosen = next(failing, 0) if len(samples) > 1 else 0
        if records and isinstance(self._probe, RuntimeProbe):
            confirm(records[chosen], samples[chosen], self._probe, self._executor, self._store, self._timeout)
        baseline = self._examine(samples[chosen])
        if len(samples) > 1:
            self._progress.note(f"sample {chosen + 1} of {len(samples)} fails, and is the one used")
        if isinstance(self._probe, RuntimeProbe):
            self._set_control(self._probe, baseline)
        return baseline

    def _set_control(self, probe: RuntimeProbe, baseline: Baseline) -> None:
        """A reference that the user named serves as the control for a failure that it does not share."""
        settings, failure = self._settings, baseline.signature.failure
        named = probe.reference if settings.against and not failure.difference else None
        control = Spec.parse(settings.control) if settings.control else named
        if control:
            self._executor.versions(control)
            key = f"control {baseline.case.key}"
            if self._cache.get(key) is None:
                question = RunOptions(self._timeout, compare=failure.difference is not None)
                self._cache.put(key, [probe.objection(control, baseline.case, question)])
            if not (objection := self._cache.get(key)[0]):
                probe.control = control
            elif settings.control:
                raise ReducerError(f"the model must pass on the control, but {objection}")
            else:
                self._progress.note(f"{objection}, so smaller models need not pass there")

    def _examine(self, case: Case) -> Baseline:
        settings = self._settings
        seen = self._observe(case)
        if isinstance(self._probe, RuntimeProbe):
            if settings.generates_inputs and not settings.val_range and self._inputs_in_doubt(case, seen):
                case, seen = self._with_better_inputs(case, seen)
            if seen.doubt.startswith(NOT_EXECUTED):
                case, seen = self._with_ranged_profile(case, seen)
            if seen.invalid and not settings.against:
                seen = self._without_reference(self._probe, case, seen)
        attempts, spent = 1, seen.seconds
        while self._worth_retrying(seen, attempts, spent):
            seen = self._observe(case, attempts)
            attempts, spent = attempts + 1, spent + seen.seconds
        for note in seen.notes:
            self._progress.note(note)
        failure = self._demands.select(seen)
        if failure is None or (failure.kind == "hang" and settings.check and not (settings.fail or settings.timeout)):
            raise self._no_failure(case, seen, attempts)
        signature = Signature.of(failure, case, self._demands, plain=settings.atol is None and settings.rtol is None)
        self._rule_out_tf32(case, signature)
        self._rule_out_broken_check(case, signature)
        return Baseline(case, self._probe, signature, seen.seconds, self._timeout, attempts)

    def _observe(self, case: Case, attempt: int = 0) -> Observation:
        probe = self._probe
        references = [str(spec) for spec in probe.references] if isinstance(probe, RuntimeProbe) else []
        key = f"first {case.key} {attempt} {bool(references)}"
        if known := self._cache.get(key):
            if isinstance(probe, RuntimeProbe):
                probe.references = [Spec.parse(text) for text in known["references"]]
            return Observation.from_json(known["observation"])
        seen = probe.observe(case, RunOptions(self._timeout, compare=self._settings.fail in (None, "nan", "mismatch")))
        if not seen.doubt:
            references = [str(spec) for spec in probe.references] if isinstance(probe, RuntimeProbe) else []
            self._cache.put(key, {"observation": seen.to_json(), "references": references})
        return seen

    def _worth_retrying(self, seen: Observation, attempts: int, spent: float) -> bool:
        """A model that passes once may fail the next time."""
        if self._demands.select(seen) or seen.invalid or (seen.doubt and not seen.doubt.startswith(NOT_EXECUTED)):
            return False
        if self._settings.repeat:
            return attempts < self._settings.repeat
        return attempts < STEADY_RUNS and spent + seen.seconds < _RETRY_SECONDS

    def _inputs_in_doubt(self, case: Case, seen: Observation) -> bool:
        stages = ("build", "run") if case.dynamic and self._on_tensorrt else ("run",)
        stopped = any(f.kind in ("error", "crash") and f.stage in stages for f in seen.failures)
        return stopped or bool(seen.invalid) or BOTH_NON_FINITE in seen.notes

    def _with_better_inputs(self, case: Case, seen: Observation) -> tuple[Case, Observation]:
        if self._reference_accepts(case) is not False:
            return case, seen
        for recipe in recipes(case):
            other = with_generated_inputs(case, self._settings, self._store, recipe)
            if other.key != case.key and self._reference_accepts(other):
                reason = BOTH_NON_FINITE if BOTH_NON_FINITE in seen.notes else "the reference rejects them"
                self._progress.note(f"generated the inputs anew, because with the first ones {reason}")
                return other, self._observe(other)
        constrained = case.dynamic or any(feed.dtype not in (*FLOATS, TensorProto.BOOL) for feed in case.feeds.values())
        stopped = next((f for f in seen.failures if f.kind == "error" and f.stage == "run"), None)
        if stopped and constrained and not self._settings.fail:
            raise ReducerError(
                "the reference rejects every set of generated inputs too, so they may be at fault; give real ones "
                f"with --inputs, or add --fail error to reduce this error: {stopped.message[:400]}"
            )
        return case, seen

    def _reference_accepts(self, case: Case) -> bool | None:
        """Whether a reference computes finite outputs from these inputs. None if none can load the model."""
        key = f"accepts {case.key}"
        if self._cache.get(key) is None:
            answer = None
            for spec in filter(self._executor.works, self._lineup.tracers):
                run = run_case(self._executor, spec, case, RunOptions(self._timeout))
                if run.executed or (run.reply.stage == "run" and run.reply.status != "timeout"):
                    answer = run.executed and all(tensor.finite for tensor in run.outputs.values())
                    break
            self._cache.put(key, [answer])
        return None if (answer := self._cache.get(key)[0]) is None else bool(answer)

    @property
    def _on_tensorrt(self) -> bool:
        return self._lineup.runtime is not None and self._lineup.runtime.backend == "trt"

    def _with_ranged_profile(self, case: Case, seen: Observation) -> tuple[Case, Observation]:
        """TensorRT treats a profile of one shape as static, which hides failures of dynamic shapes."""
        if case.profiles or not case.dynamic or self._settings.shapes or "static" in case.options:
            return case, seen
        for from_one in (True, False):  # Many models cannot take a size of 1.
            ranged = case.replace(profiles=guessed_profiles(case, from_one))
            other = self._observe(ranged)
            if not other.failures:
                break
            if not _PROFILE_AT_FAULT.search(other.failures[0].message):
                flags = " ".join(shape_flags(ranged))
                self._progress.note(f"the model builds for fixed shapes, and fails with {flags}")
                return ranged, other
        return case, seen

    def _without_reference(self, probe: RuntimeProbe, case: Case, seen: Observation) -> Observation:
        probe.references = []
        alone = self._observe(case)
        if alone.failures:
            return replace(alone, notes=(f"no reference can run the model ({seen.invalid})",))
        return seen

    def _no_failure(self, case: Case, seen: Observation, attempts: int) -> ReducerError:
        if seen.doubt:
            return ReducerError(seen.doubt)
        if seen.invalid and self._settings.external:
            return ReducerError(f"{seen.invalid}, on the original model")
        if seen.invalid:
            return ReducerError(
                f"the model runs on {self._lineup.runtime}, but its outputs cannot be judged, because the reference "
                f"cannot run it: {seen.invalid}. Name another with --against, or `--against none` to do without"
            )
        if seen.failures:
            other = Signature.of(seen.failures[0], case, Filter())
            if other.failure.kind == "hang" and not self._settings.fail:
                return ReducerError(f"no answer in {self._timeout:.0f} s; raise --timeout, or add --fail hang")
            return DoesNotFail(f"the model does not fail in the way asked for. What it does is: {other}")
        runs = f" in {attempts} runs" if attempts > 1 else ""
        if not isinstance(self._probe, RuntimeProbe):
            return DoesNotFail(f"the model does not fail: the check passes on it{runs}")
        compared = self._probe.reference and self._settings.fail in (None, "nan", "mismatch")
        agrees = f", and agrees with {self._probe.reference}" if compared else ""
        hint = " Its inputs were generated; if values matter, give real ones with --inputs." * (
            self._settings.generates_inputs and bool(case.feeds)
        )
        return DoesNotFail(f"the model does not fail on {self._lineup.runtime}{runs}{agrees}.{hint}")

    def _rule_out_tf32(self, case: Case, signature: Signature) -> None:
        """TF32 rounding adds up over a deep model. It is no bug, and it goes away when TF32 is off."""
        difference, runtime = signature.failure.difference, self._lineup.runtime
        if not (
            runtime
            and runtime.name in ("ort-cuda", "trt", "trt-rtx")
            and signature.plain
            and "tf32" not in case.options
        ):
            return
        if difference and signature.failure.code == "values" and difference.severity < _TF32_SEVERITY:
            exact = self._observe(case.replace(options={**case.options, "tf32": "0"}))
            if not (exact.failures or exact.doubt or exact.invalid):
                raise DoesNotFail(
                    f"the model does not fail: its outputs differ by up to {difference.error:.3g} only through TF32 "
                    f"rounding, and agree with tf32=0. To reduce that difference, use --runtime {runtime.name}:tf32=1"
                )

    def _rule_out_broken_check(self, case: Case, signature: Signature) -> None:
        if isinstance(self._probe, CommandProbe):
            control = trivial_case(case)
            # A check that fails at random may fail on anything once, but not every time.
            runs = (signature.find(self._observe(control, attempt), control) for attempt in range(3))
            if len(failures := list(itertools.takewhile(bool, runs))) == 3 and failures[0]:
                said = "".join(f"\n  {line}" for line in failures[0].log.strip().splitlines()[-5:])
                raise ReducerError(
                    f"the check command fails in the same way ({failures[0].code}) on a trivial one-node model, so it "
                    "does not test the model. It must exit 0 when the failure is absent; {} stands for the candidate, "
                    f"and --fail-regex can tell the failure from other errors.{said}"
                )

"""Runs on a reference that do to a case what a runtime may do.

The graph is widened. Each tensor of a narrow type is then rounded to it, and sums, library functions and the inputs of
quantisers get a small random error. A CPU would otherwise hide both: it computes chains of fp16 in fp32.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

from onnx import TensorProto

from reducer.edits.noise import Noise, with_noise, with_probes
from reducer.edits.precision import ULP, restored, widened
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import NARROW, PRODUCTS, is_narrow
from reducer.graph.node import walk
from reducer.graph.roles import descriptions
from reducer.graph.tensor import Array
from reducer.graph.types import element_type
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner

# Their zeros are sums that cancel, so rounding gives those either sign.
_CANCELLING = {"DFT", "STFT", "BlackmanWindow", "HammingWindow", "HannWindow"}
# Their results differ from kernel to kernel. Add and Mul do not, and may compute sizes, which must stay exact.
_INEXACT = PRODUCTS | _CANCELLING | {
    "ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "GlobalAveragePool",
    "AveragePool", "BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization",
    "RMSNormalization", "Softmax", "LogSoftmax", "Exp", "Log", "Tanh", "Sigmoid", "Erf", "Gelu", "Softplus", "Sin",
    "Cos", "Atan",
}  # fmt: skip
_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_JITTER = 16 * ULP[TensorProto.FLOAT]
_STEP_JITTER = 2.0**-9  # Half a step of eight bits, at most.


class NoisyRuns:
    def __init__(self, subject: Subject, runner: ReferenceRunner, candidate: Candidate, finite_in: int = 0) -> None:
        """`finite_in` is that of the failure's `Difference`."""
        self.case, self._facts = candidate
        self._subject = subject
        self._runner = runner
        self.restores = bool(finite_in)  # The wide run also undoes quantisation and infinite constants.
        self._wide_type = finite_in or TensorProto.FLOAT
        self._references = runner.references
        self._runs: dict[str, Run | None] = {}  # An output lives as long as its run.

    @cached_property
    def noise(self) -> dict[str, Noise]:
        case, tolerance = self.case, self._subject.tolerance
        nodes = [inner for node in case.index.upstream(case.outputs) for inner in walk(node.proto)]
        quantised = {node.input[0] for node in nodes if node.op_type in _QUANTISERS}
        stand_ins, noise = self._stand_ins(), {}
        # In a narrow model, a division by one of these zeros may be the very overflow to find.
        cancelling = () if is_narrow(case) or TensorProto.FLOAT in stand_ins else _CANCELLING
        for node in (node for node in nodes if node.op_type != "Constant"):
            for name in (name for name in node.output if name and name not in descriptions(case)):
                dtype, jitter = self.type_of(name), 0.0
                if dtype in (TensorProto.FLOAT, *NARROW) and (name in quantised or node.op_type in _INEXACT):
                    tf32 = tolerance.tf32 and node.op_type in PRODUCTS
                    jitter = _STEP_JITTER if name in quantised else ULP[TensorProto.FLOAT16] / 2 if tf32 else _JITTER
                if jitter or dtype in stand_ins:
                    spill = ULP[TensorProto.FLOAT] if jitter and node.op_type in cancelling else 0.0
                    noise[name] = Noise(stand_ins.get(dtype, 0), jitter, spill)
        return noise

    @cached_property
    def rounds(self) -> bool:
        return any(noise.narrow for noise in self.noise.values())

    @property
    def quantises(self) -> bool:
        return not self.case.ops.isdisjoint(_QUANTISERS)

    def type_of(self, name: str) -> int:
        return element_type(self._facts.types.get(name))

    @cached_property
    def wide(self) -> Run | None:
        """With no noise."""
        if self.noisy() and self._widened is self.case and [self._subject.reference] == self._references:
            return self._subject.expected(self.case, RunOptions(self._runner.timeout))
        return self._run(self._widened)

    def noisy(self, only: Collection[str] | None = None, seed: int = 0) -> Run | None:
        return self._run(self._noisy(self.noise if only is None else only, seed))

    def probed(self, names: Sequence[str], samples: bool = False) -> tuple[dict[str, Array], dict[str, Array]]:
        """Each tensor's peak or sample, without the noise and with it. See `with_probes`."""

        def probe(case: Case) -> dict[str, Array]:
            case, probes = with_probes(case, names, samples)
            run = self._run(case) if probes else None
            return {name: run.outputs[output].array() for name, output in probes.items()} if run else {}

        return probe(self._widened), probe(self._noisy(self.noise))

    def _stand_ins(self) -> dict[int, int]:
        """For each declared type, the one in which the runtime may hold it, if that is narrower than the wide run."""
        subject, found = self._subject, dict[int, int]({dtype: dtype for dtype in NARROW})
        if allowed := subject.tolerance.narrowest_allowed(self.case):
            found[TensorProto.FLOAT] = allowed
        elif self._wide_type == TensorProto.DOUBLE:
            found[TensorProto.FLOAT] = TensorProto.FLOAT
        if subject.runtime and not subject.runtime.backend.has_int64(subject.versions()):
            found[TensorProto.INT64] = TensorProto.INT32
        return found

    @cached_property
    def _widened(self) -> Case:
        declared = {*map(self.type_of, self.noise), *(feed.dtype for feed in self.case.feeds.values())}
        if self.restores:
            return restored(self.case, self._runner.store, self._wide_type)
        return self.case if declared.isdisjoint(NARROW) else widened(self.case, self._runner.store, self._wide_type)

    def _noisy(self, only: Collection[str], seed: int = 0) -> Case:
        case = widened(self.case, self._runner.store, self._wide_type) if self.restores else self._widened
        noise = {name: each for name, each in self.noise.items() if name in only}
        return with_noise(case, noise, self._wide_type, seed)

    def _run(self, case: Case) -> Run | None:
        if case.key not in self._runs:
            self._runs[case.key] = run = references.first_in_time(self._runner.executor, self._references, case)
            # All run on one reference, or what two of them disagree on would pass for noise.
            self._references = [run.runtime] if run else self._references
        return self._runs[case.key]

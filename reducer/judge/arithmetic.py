"""What the runtimes declare about their arithmetic, beyond the model's own types."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import TensorProto

from reducer.graph.arithmetic import NARROW
from reducer.graph.case import Case
from reducer.graph.lineage import lineage
from reducer.sandbox.executor import Executor
from reducer.subjects.runtime import Runtime


@dataclass(frozen=True)
class Arithmetic:
    types: frozenset[int] = frozenset()  # The narrow types that may stand in for float32.
    tf32: bool = False
    narrow_sums: bool = False  # A product of 16-bit matrices may add up its terms in 16 bits.
    int32: bool = False  # int64 is computed in int32.
    shaders: bool = False
    quantises_activations: bool = False  # Those that are multiplied by a quantised weight.

    @classmethod
    def of(cls, executor: Executor, runtimes: Iterable[Runtime]) -> Arithmetic:
        """All that any of them may do."""
        found = [(each, each.backend, executor.versions(each.launch)) for each in runtimes]
        return cls(
            frozenset(
                dtype for each, backend, versions in found for dtype in backend.precisions(each.settings, versions)
            ),
            any(backend.uses_tf32(each.options) for each, backend, _ in found),
            any(backend.sums_narrowly for _, backend, _ in found),
            not all(backend.has_int64(versions) for _, backend, versions in found),
            any(backend.uses_shaders(each.options) for each, backend, _ in found),
            any(backend.quantises_activations(each.options) for each, backend, _ in found),
        )

    @property
    def coarsest(self) -> int:
        """The 16-bit float whose rounding stands in for float32, or 0. Calibrated int8 counts as bfloat16."""
        return TensorProto.BFLOAT16 if self.types - {TensorProto.FLOAT16} else min(self.types, default=0)

    @property
    def least_range(self) -> int:
        """The one of them that overflows first, or 0."""
        return TensorProto.FLOAT16 if TensorProto.FLOAT16 in self.types else self.coarsest

    def precision(self, case: Case, output: str) -> int:
        """The coarsest type behind an output: int8, bfloat16, float16 or float32. TF32 has the digits of float16."""
        found = lineage(case, output)
        types = {found.narrowest, *self.types, TensorProto.FLOAT16 if self.tf32 and found.products else 0}
        return next((dtype for dtype in (TensorProto.INT8, *NARROW) if dtype in types), TensorProto.FLOAT)

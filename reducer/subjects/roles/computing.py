"""What the judge must know about a runtime's arithmetic, and about its standing as a reference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from reducer.subjects.roles.running import Options, Running

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case

LARGE_BYTES = 8 << 20  # From here on, a witness that compiles is quicker than plain Python, and is asked first.


class Computing(Running):
    """By default a runtime computes in the model's own types, and is asked about no other runtime's results."""

    sums_narrowly: bool = False  # It may add up a product of 16-bit matrices in 16 bits.
    reference_rank: int = 0  # If not 0, it is a default reference. The highest comes first.
    is_evaluator: bool = False  # It is plain Python: slow, lax about the standard, and often wrong.
    is_witness: bool = False  # It is asked when no independent reference answers, but never overrules one.
    reference_options: Options = MappingProxyType({})  # For when it is a reference or a witness.

    def precisions(self, options: Options, found: Mapping[str, str]) -> set[int]:
        """ONNX's numbers for the narrow types in which it may compute float32. `found` has the versions."""
        chosen = ((self.settings[key], value) for key, value in options.items() if key in self.settings)
        return {each.precision or each.precision_by_value.get(value, 0) for each, value in chosen} - {0}

    def uses_tf32(self, options: Options) -> bool:
        return False

    def quantises_activations(self, options: Options) -> bool:
        """Whether it may round to 8 bits what it multiplies by a quantised weight, though the model does not."""
        return False

    def uses_shaders(self, options: Options) -> bool:
        """Whether it computes in WebGPU or Vulkan, whose standards allow trigonometric functions a large error."""
        return False

    def has_int64(self, found: Mapping[str, str]) -> bool:
        """False for a release that computes int64 tensors in int32."""
        return True

    def why_incomparable(self, case: Case) -> str:
        """Why the case's outputs mean nothing with its options, if so."""
        return ""

    def remarks(self, options: Options, found: Mapping[str, str]) -> list[str]:
        """What the user should know about outputs that were computed with these options. `found` has the versions."""
        return []

    def accurate_options(self, case: Case) -> Iterable[Options]:
        """Changes of options that its vendor documents as the cure for a loss that it accepts for speed."""
        return ()

    def has_known_fault(self, node: NodeProto, opset: int) -> bool:
        """Whether it is known to compute this node wrongly. It then has no vote on the model."""
        return False

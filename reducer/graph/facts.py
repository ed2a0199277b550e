"""What edits need to know about a case's tensors. `tracing.trace` finds it out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from onnx import TypeProto

from reducer.graph.case import Case, Profile
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor


class Facts(Protocol):
    """Holds for one case, and for all cases made from it by edits that change no tensor's value."""

    @property
    def store(self) -> Store: ...

    @property
    def types(self) -> Mapping[str, TypeProto]:
        """Declared and inferred types, inside bodies too. Unknown ones are absent."""

    def values(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Real values where a reference can compute them, generated ones otherwise. Non-tensors are absent."""

    def profiles(self, names: Iterable[str]) -> dict[str, tuple[bool, Profile]]:
        """How these tensors vary over the inputs' profile: in shape or, if true, in the sizes that they hold."""

    def folded(self, case: Case) -> Case | None:
        """The case after graphsurgeon's constant folding, if that worked."""

    def inlined(self, case: Case, functions: Iterable[tuple[str, str]]) -> Case | None:
        """The case without these functions, given by domain and name, if onnx could inline them."""

    def renewed(self, case: Case, altered: bool = True) -> Facts:
        """Facts for a case whose values have changed or, if not `altered`, only its names and nodes."""

    @property
    def altered(self) -> bool: ...


class Candidate(NamedTuple):
    case: Case
    facts: Facts

"""Which outputs are judged, and by which metric. The model is always run whole, since a cut changes what is fused."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from reducer.base.patterns import matching
from reducer.graph.case import Case
from reducer.judge.metric import Metric


@dataclass(frozen=True)
class Selection:
    """All names are those of the user's model."""

    chosen: Sequence[str] = ()  # Empty if every output is judged.
    unchosen: frozenset[str] = frozenset()  # The other outputs.
    unrelated: frozenset[str] = frozenset()  # The tensors on which no chosen output depends.
    metrics: Mapping[str, Metric | None] = field(default_factory=dict)  # For every output, if any has its own.

    @classmethod
    def of(cls, case: Case, outputs: str | None, metrics: Mapping[str, Metric]) -> Selection:
        """`metrics` are by pattern, and the later one wins. That of the empty pattern is for all other outputs."""
        own = {
            name: m for pattern, m in metrics.items() if pattern for name in matching(pattern, case.outputs, "--metric")
        }
        by_output = {name: own.get(name, metrics.get("")) for name in case.outputs} if own else {}
        if outputs is None:
            return cls(metrics=by_output)
        chosen, sides = matching(outputs, case.outputs, "--outputs"), [each for each in (case, case.original) if each]
        needed = {name for side in sides for node in side.index.upstream(chosen) for name in node.outputs}
        made = {name for side in sides for name in (*side.index.producer, *side.outputs)}
        return cls(chosen, frozenset(case.outputs.keys() - chosen), frozenset(made - needed - {*chosen}), by_output)

    def skipped(self, outputs: Mapping[str, str]) -> set[str]:
        """`outputs` gives the first name of each output of a candidate.

        Once a cut has removed the chosen outputs, any tensor that led to them may show the failure.
        """
        beside = self.unchosen if any(name in self.chosen for name in outputs.values()) else ()
        return {name for name, first in outputs.items() if first in self.unrelated or first in beside}

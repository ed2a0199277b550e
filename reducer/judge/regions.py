"""Ask of a conversion again, region by region. Each is fed the true values, so that it inherits no error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from onnx import ValueInfoProto, helper

from reducer.align.alignment import Alignment, Region
from reducer.align.divergence import borne_out, suspects, uncontradicted
from reducer.align.drift import fed_apart
from reducer.edits.pair.sides import facts_of_original, only
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import narrowing
from reducer.graph.names import rename_tensors
from reducer.graph.node import Node
from reducer.graph.tensor import Tensor
from reducer.judge.allowance import Allowance, Outputs, in_float32
from reducer.judge.apart import giving, part_of, settled, shown_as
from reducer.judge.errors import Truth, in_types_of, rms
from reducer.judge.fidelity import Fidelity, Standing, StepTest
from reducer.judge.overflow import damage
from reducer.judge.quality import loss
from reducer.judge.thresholds import DRAWS, FAITHFUL, FAR, MATERIAL, UNFAITHFUL, USABLE_IN_32_BITS
from reducer.subjects.runs import Run
from reducer.tracing.trace import Trace

# These bound the cost.
_LARGE_BYTES, _MOST_SUSPECTS = 256 << 20, 8
_MOST_TRIED = 12


class Regions:
    def __init__(self, allowance: Allowance, source: Case, truth: Outputs) -> None:
        self._truth, self._mattering = truth, dict[str, bool]()
        self._allowance, self._runner, model = allowance, allowance.runner, allowance.model
        shared = {name: value for name, value in model.outputs.items() if name in source.outputs}
        case = model.replace(outputs=shared, original=source)
        self._pair = Candidate(case, Trace(allowance.runner, case))
        self._source, self._is_lossy = source, bool(narrowing(case, source))

    def fidelity(self) -> Fidelity | None:
        """A region counts against the conversion only if it matters to the outputs.

        Otherwise the two sides only hold that tensor in another form, or nothing depends on it.
        """
        if len(self._alignment.regions) < 2 or not self._glance:
            return None
        if any(map(self._matters, _suspects(self._glance, FAR))):
            return replace(self._glance, standing=Standing.UNFAITHFUL)
        found = self._fidelity
        if any(map(self._matters, suspected := _suspects(found, UNFAITHFUL))):
            return found
        rest = {name: each for name, each in found.excesses.items() if name not in suspected}
        return settled(Fidelity(Standing.UNCLEAR, rest))

    def guilty(self) -> tuple[Region, float] | None:
        """The region in which the conversion is unfaithful, and its relative error."""
        if not (self._test and self._glance):
            return None
        is_alone = len(_suspects(self._glance, UNFAITHFUL)) == 1
        name = next((name for name in _suspects(self._glance, FAR) if is_alone or self._matters(name)), None)
        if name is None and (suspected := _suspects(self._fidelity, FAITHFUL)):
            name = next(filter(self._matters, suspected), suspected[0])
        if name is None:
            return None
        output = self._test.outputs.get(name)
        return self._outputs[name], rms(output.errors) if output else math.inf

    def mistakes(self) -> list[Region]:
        """Every region that counts against the conversion."""
        found = _suspects(self._fidelity, UNFAITHFUL) if self._glance else []
        return [self._outputs[name] for name in found if self._matters(name)]

    def losses(self, usable: float) -> list[tuple[Region, float, bool]]:
        """What each loses with real rounding, worst first: its relative error, and whether a slice of it is lost."""
        found = []
        for run in self._apart.draws(1):
            for name, region in self._outputs.items():
                if self._glance and self._glance.excesses[name].least > FAR:
                    continue  # The two sides hold it in another form.
                if (got := run.outputs.get(name)) and (want := self._want.get(name)) and got.shape == want.shape:
                    errors = (truth := Truth(want)).errors_beside_masks(got)
                    found.append((loss(errors, truth, usable), region, rms(errors)))
        found.sort(key=lambda each: -each[0])
        return [(region, error, share > error / usable) for share, region, error in found if error]

    @cached_property
    def _alignment(self) -> Alignment:
        return uncontradicted(self._pair) if self._is_lossy else borne_out(self._pair)

    @cached_property
    def _chosen(self) -> Sequence[Region]:
        is_large = not self._is_lossy and self._source.size.bytes > _LARGE_BYTES
        return suspects(self._pair)[:_MOST_SUSPECTS] if is_large else self._alignment.regions

    @cached_property
    def _true(self) -> dict[str, Tensor]:
        return facts_of_original(self._pair).values(region.origin for region in self._chosen)

    @cached_property
    def _outputs(self) -> dict[str, Region]:
        """By the names that `_apart` gives them."""
        known = (region for region in self._chosen if region.origin in self._true)
        return {shown_as(region.output, self._true[region.origin]): region for region in known}

    @cached_property
    def _apart(self) -> Allowance:
        case, types = fed_apart(self._pair, self._alignment, self._outputs.values()), self._pair.facts.types
        like = {region.output: self._true[region.origin] for region in self._outputs.values()}
        outputs = {name: ValueInfoProto(name=name, type=types.get(name)) for name in like}
        return Allowance(self._runner, giving(case, outputs, like, self._runner.store), self._allowance.arithmetic)

    @cached_property
    def _want(self) -> dict[str, Tensor]:
        store = self._runner.store
        want = {name: part_of(self._true[region.origin], store) for name, region in self._outputs.items()}
        return in_types_of(want, exact.outputs, store) if (exact := self._apart.exact) else want

    @cached_property
    def _test(self) -> StepTest | None:
        exact = self._apart.exact if self._outputs else None
        return StepTest(self._apart, exact.outputs, self._want, clips=True) if exact else None

    @cached_property
    def _glance(self) -> Fidelity | None:
        """By one simulated run. That overstates the excess of the worst slice, so it can clear a region."""
        return self._test.measured(list(self._outputs)) if self._test else None

    @cached_property
    def _fidelity(self) -> Fidelity:
        assert self._test and self._glance
        return self._test.each([name for name, each in self._glance.excesses.items() if each.most > FAITHFUL])

    def _matters(self, name: str) -> bool:
        """Whether mending the region brings the outputs nearer to the truth, by a good part of the allowed error."""
        if name not in self._mattering:
            exact, mended = self._allowance.exact, self._mended(self._outputs[name])
            gain = self._distance(exact.outputs) - self._distance(mended.outputs) if exact and mended else 0.0
            self._mattering[name] = bool(
                exact and mended and gain > 0 and (self._ruins(name, gain) or self._move(exact, mended) > MATERIAL)
            )
        return self._mattering[name]

    def _ruins(self, name: str, gain: float) -> bool:
        """Where rounding may flip a decision, any error of the outputs is allowed. That excuses no plain mistake.

        So a region also matters if it is far off in a model with no narrow types, and alone makes the outputs useless.
        """
        is_wide = not (self._is_lossy or narrowing(self._source) or self._allowance.arithmetic.types)
        is_far = self._glance is not None and self._glance.excesses[name].least > FAR
        return is_wide and is_far and gain > USABLE_IN_32_BITS**2

    def _mended(self, region: Region) -> Run | None:
        """The exact run, with the original's own nodes in the place of the region."""
        allowance, source = self._allowance, in_float32(self._source, self._runner.store)
        case = allowance.exact_model
        if not (old := case.index.producer.get(region.output)):
            return None
        linked = {each.origin: each.output for each in self._alignment.regions if each.origin != region.origin}
        theirs = source.index.upstream([region.origin], linked)
        inner = {name for node in theirs for name in node.outputs}.union(source.constants) - linked.keys()
        names = {**linked, **{name: f"{name} of the original" for name in inner}, region.origin: region.output}
        graph = helper.make_graph([node.copy_proto() for node in theirs], "", [], [])
        rename_tensors(graph, names)
        for node in graph.node:
            node.name = ""
        displaced = old.copy_proto()
        displaced.output[list(displaced.output).index(region.output)] += " displaced"
        new = [Node.of(max(case.index.nodes) + at, node) for at, node in enumerate((displaced, *graph.node), 1)]
        read = {name for node in theirs for name in node.reads} & source.constants.keys()
        constants = {**case.constants, **{names[name]: source.constants[name].named(names[name]) for name in read}}
        case = case.replace(nodes=(*(node for node in case.nodes if node is not old), *new), constants=constants)
        return allowance.run(only(case, case.index.upstream(case.outputs)))

    def _distance(self, got: Outputs) -> float:
        return sum(damage(got, self._truth, [name]) ** 2 for name in self._truth)

    def _move(self, exact: Run, mended: Run) -> float:
        names = [name for name in self._truth if name in exact.outputs]
        return StepTest(self._allowance, exact.outputs, mended.outputs).measured(names, DRAWS[1]).excess


def _suspects(found: Fidelity, bar: float) -> list[str]:
    """Those beyond all doubt come first, in the graph's order."""
    beyond = {name: each.least for name, each in found.excesses.items() if each.least > bar}
    return sorted(beyond, key=lambda name: -min(beyond[name], FAR**2))[:_MOST_TRIED]

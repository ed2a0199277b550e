"""The error that a model's declared arithmetic really makes on its inputs, measured by runs on a reference."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cached_property

from onnx import TensorProto

from reducer.edits.pair.sides import converted_to
from reducer.edits.precision import widened, widened_finite
from reducer.edits.probes import exposing, with_rounding
from reducer.edits.quantised import unfused
from reducer.graph.arithmetic import NARROW, STEPS, is_quantised
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.lineage import is_narrow
from reducer.graph.roles import descriptions
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor
from reducer.graph.types import element_type
from reducer.judge.arithmetic import Arithmetic
from reducer.judge.decisions import Decision
from reducer.judge.quantisation import noisy, unrounded
from reducer.judge.simulation import Blueprint, Draw
from reducer.judge.thresholds import UNFAITHFUL
from reducer.judge.undefined import in_reverse_order
from reducer.subjects import references
from reducer.subjects.runs import Run
from reducer.tracing import tools
from reducer.tracing.trace import ReferenceRunner

Outputs = Mapping[str, Tensor]


def in_float32(case: Case, store: Store) -> Case:
    """The model whose outputs are the truth for this one."""
    if "in float32" not in case.memo:
        case.memo["in float32"] = widened(case, store, TensorProto.FLOAT) if is_narrow(case) else None
    return case.memo["in float32"] or case


class Allowance:
    """Each run is made when it is first asked for, and all are made on one reference."""

    def __init__(self, runner: ReferenceRunner, case: Case, arithmetic: Arithmetic, plain: Run | None = None) -> None:
        """`plain` is a reference's run of `in_float32(case)`, if there has been one."""
        self.runner, self.arithmetic = runner, arithmetic
        self.case = case = case.replace(original=None, earlier=()) if case.original or case.earlier else case
        ranked = sorted(runner.references, key=lambda each: (each.backend.is_evaluator, -each.backend.reference_rank))
        self._references = [each for each in ranked if not each.backend.is_witness] or ranked
        self._runs: dict[str, Run | None] = {}  # An output lives as long as its run.
        self._draws: dict[Draw, Run | None] = {}
        self._lock = threading.RLock()
        if plain and [plain.runtime] == self._references[:1]:
            self._runs[in_float32(case, runner.store).key] = plain

    @cached_property
    def model(self) -> Case:
        """The case with its functions inlined, and its quantised operators spelled in floats."""
        case = self.case
        if functions := [(function.domain, function.name) for function in case.shell.functions]:
            case = tools.inline_functions(self.runner.executor, case, functions) or case
        return unfused(case)

    @cached_property
    def blueprint(self) -> Blueprint:
        """The floats behind each decision are outputs too."""
        case = self.model
        decisions = filter(None, (Decision.of(case, name) for name in case.outputs))
        case = exposing(case, (name for each in decisions for name in each.operands if name in case.index.producer))
        return Blueprint(case, tools.infer_types(self.runner.executor, case))

    @cached_property
    def exact_model(self) -> Case:
        return unrounded(self.wide, self.blueprint)

    @cached_property
    def exact(self) -> Run | None:
        """With no rounding but that of the stored weights."""
        return self.run(self.exact_model)

    @cached_property
    def unsaturated(self) -> Run | None:
        """As `exact`, and no quantiser clips. None if there is none."""
        return self.run(unrounded(self.wide, self.blueprint, False)) if "QuantizeLinear" in self.wide.ops else None

    @cached_property
    def reordered(self) -> Run | None:
        """As `exact`, with the other choice wherever the standard leaves an order open."""
        return self.run(in_reverse_order(self.exact_model, self.blueprint))

    def draws(self, count: int) -> list[Run]:
        """Each has its own random errors. Those that the reference cannot run are left out."""
        return self._drawn([Draw(seed) for seed in range(count)])

    @cached_property
    def pushes(self) -> list[Run]:
        """With the largest errors that would still be faithful, in both directions. They show what can jump."""
        return self._drawn([Draw(seed, sign * UNFAITHFUL) for seed in range(2) for sign in (1, -1)])

    @property
    def is_quantised(self) -> bool:
        return any(map(is_quantised, self.case.ops))

    def may_jump(self, output: str) -> bool:
        """Whether a small error can change the output by a whole step."""
        return not self.case.ops.isdisjoint((*STEPS, "Cast")) and output in self.blueprint.stepped

    def restored(self, wide: int) -> Case:
        """As near as the model can be brought to what it was before it lost precision."""
        case = widened_finite(self.blueprint.case, self.runner.store, TensorProto.FLOAT)
        case = unrounded(case, self.blueprint)
        return case if wide == TensorProto.FLOAT else widened(case, self.runner.store, wide)

    def narrow_types(self, wide: int = TensorProto.FLOAT) -> dict[str, int]:
        """For each tensor that is held in a narrower type than `wide` or int64, that type."""
        plan, found = self.blueprint, dict[int, int]({dtype: dtype for dtype in NARROW})
        if narrow := self.arithmetic.least_range or (wide == TensorProto.DOUBLE and TensorProto.FLOAT):
            found[TensorProto.FLOAT] = narrow
        if self.arithmetic.int32:
            found[TensorProto.INT64] = TensorProto.INT32
        made = (name for node in plan.nodes if node.op_type != "Constant" for name in node.output)
        types = {name: plan.types.get(name, 0) for name in made if name not in descriptions(plan.case)}
        return {name: found[dtype] for name, dtype in types.items() if dtype in found}

    def as_written(self, types: Mapping[str, int], wide: int = TensorProto.FLOAT) -> Case:
        """These tensors really round and overflow, and nothing is random."""
        case = self.wide if wide == TensorProto.FLOAT else widened(self.blueprint.case, self.runner.store, wide)
        return with_rounding(case, types, wide)

    def run_as_written(self) -> Run | None:
        """The model's own outputs, in their own types, with every tensor really rounded."""
        run = self.run(self.as_written(self.narrow_types()))
        if run is None:
            return None
        types = {name: element_type(value.type) for name, value in self.case.outputs.items()}
        own = {name: value for name, value in run.outputs.items() if owner(name, self.case.outputs) in types}
        outputs = {name: converted_to(value, types.get(name, 0), self.runner.store) for name, value in own.items()}
        return Run(run.runtime, run.reply, outputs, keeps=run)

    @cached_property
    def wide(self) -> Case:
        plan, store = self.blueprint, self.runner.store
        only_for_shapes = not is_narrow(plan.case) and any(dtype in NARROW for dtype in plan.types.values())
        return widened(plan.case, store, TensorProto.FLOAT) if only_for_shapes else in_float32(plan.case, store)

    def noisy(self, draw: Draw) -> Case:
        return noisy(self.wide, self.blueprint, self.arithmetic, draw)

    def run(self, case: Case) -> Run | None:
        """What two references disagree on would pass for noise, so the first that runs something is kept."""
        with self._lock:
            if case.key not in self._runs:
                self._runs[case.key] = references.first_in_time(self.runner.executor, self._references, case)
            if run := self._runs[case.key]:
                self._references = [run.runtime]
            return run

    def _drawn(self, draws: list[Draw]) -> list[Run]:
        for draw in draws if self.exact else ():
            if draw not in self._draws:
                self._draws[draw] = self.run(self.noisy(draw))
            if not self._draws[draw]:
                break
        return [run for draw in draws if (run := self._draws.get(draw))]

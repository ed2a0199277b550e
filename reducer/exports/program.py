"""A recorded PyTorch program as a case, so that the one search and its edits can reduce it.

Each call is a node of a domain of its own, and only the worker that has torch can run it. Where the failure needs other
inputs than the example, the example is the case's earlier run.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from onnx import ModelProto, TypeProto, helper

from reducer.exports.worker import Answered, Worker
from reducer.graph.case import Case, Profile
from reducer.graph.node import Node
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor
from reducer.graph.types import dims_of, value_info
from reducer.sandbox.worker.exports import AFTER, EXAMPLE, OWN, Call, Program, Question

_DOMAIN = "torch"
Symbols = Mapping[str, Sequence[str | None]]  # For each tensor, the name of each axis that is dynamic.


def case_of(program: Program, values: Mapping[str, Tensor]) -> Case:
    """`values` has its inputs and constants. Each node is named by the position of its call."""
    nodes = []
    for at, call in enumerate(program["calls"]):
        rest = json.dumps({key: value for key, value in call.items() if key not in ("inputs", "outputs")})
        proto = helper.make_node(
            _operator(call), call["inputs"], call["outputs"], f"call {at}", domain=_DOMAIN, call=rest
        )
        nodes.append(Node.of(at, proto))
    feeds = {name: values[name] for name in program["inputs"]}
    case = Case(
        shell=ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 18), helper.make_opsetid(_DOMAIN, 1)]),
        nodes=tuple(nodes),
        inputs={
            name: value_info(name, x.dtype, _dims(x.shape, program["dims"].get(name))) for name, x in feeds.items()
        },
        outputs={name: value_info(name, 1, []) for name in program["outputs"]},
        constants={name: values[name].named(name) for name in program["constants"]},
        annotations={},
        feeds=feeds,
    )
    case.shell.graph.name = "program"
    example = {name: values[EXAMPLE + name] for name in feeds if EXAMPLE + name in values}
    return case.after([case.replace(feeds=example)]) if example else case


def program_of(case: Case) -> Program:
    dims = {name: dims_of(case.inputs[name].type) or () for name in case.feeds}
    return Program(
        calls=[call_of(node) for node in case.nodes],
        inputs=list(case.feeds),
        constants=list(case.constants),
        outputs=list(case.outputs),
        dims={
            name: [None if isinstance(dim, int) else dim or f"{name} {axis}" for axis, dim in enumerate(each)]
            for name, each in dims.items()
        },
    )


def values_of(case: Case) -> dict[str, Tensor]:
    example = {EXAMPLE + name: feed for run in case.earlier for name, feed in run.feeds.items()}
    return {**case.constants, **case.feeds, **example}


def call_of(node: Node) -> Call:
    call: Call = json.loads(node.proto.attribute[0].s)
    return {**call, "inputs": list(node.proto.input), "outputs": list(node.proto.output)}


def position_of(node: Node) -> int:
    """Of its call, in the recording."""
    return int(node.proto.name.split()[1])


def is_users_own(node: Node) -> bool:
    """Whether its function exists only where the user's script has run."""
    name = call_of(node)["function"]
    return name.startswith(OWN) or (name.startswith("torch.ops.") and not name.startswith("torch.ops.aten."))


def operator_count(case: Case) -> int:
    return sum(node.op != AFTER for node in case.nodes)


def _operator(call: Call) -> str:
    parts = [part for part in call["function"].split(".") if part not in ("__get__", "default")]
    return "function" if call["function"].startswith(OWN) else parts[-1].removeprefix("__").removesuffix("__")


def _dims(shape: Sequence[int], symbols: Sequence[str | None] | None) -> list[int | str | None]:
    fits = symbols is not None and len(symbols) == len(shape)
    return [symbol or size for size, symbol in zip(shape, symbols, strict=True)] if symbols and fits else list(shape)


def evaluate(
    worker: Worker, case: Case, wanted: Iterable[str] = (), seconds: float = 0, rounds_otherwise: bool = False
) -> Answered:
    question = Question(program=program_of(case), wanted=list(wanted))
    question.update(Question(mode="other rounding") if rounds_otherwise else {})
    return worker.ask("evaluate", {**case.constants, **case.feeds}, question, seconds)


def symbols_of(worker: Worker, runs: Sequence[Case]) -> Symbols:
    """An axis is dynamic if its size differs between these runs. Those whose sizes are alike in all share a name."""
    first, *others = [evaluate(worker, run).answer.get("shapes", {}) for run in runs]
    for shapes, run in zip((first, *others), runs, strict=True):
        shapes.update({name: (feed.dtype, list(feed.shape)) for name, feed in run.feeds.items()})
    found = {}
    for name, (_, shape) in first.items():
        alike = [shape, *(each[name][1] for each in others if name in each and len(each[name][1]) == len(shape))]
        found[name] = [
            "_".join(map(str, ["n", *sizes])) if len(set(sizes)) > 1 else None for sizes in zip(*alike, strict=True)
        ]
    return found


class ProgramFacts:
    """Implements `Facts`, by running the program in eager mode."""

    def __init__(self, worker: Worker, case: Case, symbols: Symbols, altered: bool = False) -> None:
        self.altered, self.store = altered, Store(worker.executor.scratch / "store")
        self._worker, self._case, self._symbols = worker, case, symbols
        self._known = {**case.constants, **case.feeds}

    @cached_property
    def types(self) -> Mapping[str, TypeProto]:
        shapes = {name: (x.dtype, list(x.shape)) for name, x in self._known.items()}
        shapes |= evaluate(self._worker, self._case).answer.get("shapes", {})
        symbols = self._symbols if self._case.dynamic else {}
        return {
            name: value_info(name, dtype, _dims(shape, symbols.get(name))).type
            for name, (dtype, shape) in shapes.items()
        }

    def values(self, names: Iterable[str]) -> dict[str, Tensor]:
        names = list(names)
        if wanted := [name for name in names if name not in self._known]:
            is_small = self._case.size.bytes + len(self._case.nodes) * self._case.feed_bytes < 16 << 20
            self._known |= evaluate(self._worker, self._case, self._case.index.producer if is_small else wanted).values
        return {name: self._known[name] for name in names if name in self._known}

    def renewed(self, case: Case, altered: bool = True) -> ProgramFacts:
        return ProgramFacts(self._worker, case, self._symbols, altered)

    def profiles(self, names: Iterable[str]) -> dict[str, tuple[bool, Profile]]:
        return {}

    def folded(self, case: Case) -> Case | None:
        return None

    def inlined(self, case: Case, functions: Iterable[tuple[str, str]]) -> Case | None:
        return None

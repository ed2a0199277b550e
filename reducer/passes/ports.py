"""Drop graph outputs, and the inputs and weights that nothing reads."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.edits.rewire import DropOutput, DropUnused
from reducer.passes.base import Context


def outputs(context: Context) -> Iterator[DropOutput]:
    if len(context.case.outputs) > 1:
        yield from map(DropOutput, context.case.outputs)


def unused(context: Context) -> Iterator[DropUnused]:
    case = context.case
    sparse = [tensor.values.name for tensor in case.shell.graph.sparse_initializer]
    for name in dict.fromkeys([*case.inputs, *case.constants, *sparse]):
        if name not in case.index.consumers and name not in case.outputs:
            yield DropUnused(name)

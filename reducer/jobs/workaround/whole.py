"""Changes that keep what a model computes, and that act on all of it at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import onnx.defs

from reducer.edits.variations import SetOpset
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.types import value_info
from reducer.jobs.workaround.repairs.constants import with_mild_masks
from reducer.sandbox.executor import Executor
from reducer.tracing import tools

Change = Callable[[Candidate], Case | None]
_OPSETS = (13, 17, 18, 19, 21, 23)
_OVERRIDES_FROM_IR = 4


def whole_changes(executor: Executor, opset: int) -> Iterator[tuple[str, Change]]:
    yield "raise each mask's value to -10000, which a narrow type can hold", with_mild_masks
    yield "drop the value_info", lambda base: base.case.replace(annotations={})
    known = [version for version in _OPSETS if version <= onnx.defs.onnx_opset_version()]
    for version in [*[each for each in known if each > opset][:2], *[each for each in known if each < opset][:-3:-1]]:
        yield f"convert it to opset {version}", partial(_in_opset, executor, version)


def _in_opset(executor: Executor, version: int, base: Candidate) -> Case | None:
    """onnx's converter knows few of the ways down, where the same nodes are often valid as they are."""
    declared = SetOpset.apply([SetOpset(version)], base)
    return tools.convert_opset(executor, base.case, version) or (declared.case if declared else None)


def as_overridable(base: Candidate, names: list[str]) -> Candidate | None:
    """List these weights as inputs too. Nobody need feed them, and a runtime may no longer take them for constant."""
    case = base.case
    held = {name: case.constants[name] for name in names if name in case.constants and name not in case.inputs}
    if not held or case.shell.ir_version < _OVERRIDES_FROM_IR:
        return None
    added = {name: value_info(name, tensor.dtype, tensor.shape) for name, tensor in held.items()}
    annotations = {name: value for name, value in case.annotations.items() if name not in held}
    return Candidate(case.replace(inputs={**case.inputs, **added}, annotations=annotations), base.facts)

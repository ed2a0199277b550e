"""Which of the module's arguments and results each input and output of the ONNX model stands for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.graph.tensor import Array, Tensor, numpy_type
from reducer.graph.types import dims_of, element_type
from reducer.sandbox.worker.exports import Leaf


def bind_inputs(case: Case, leaves: Sequence[Leaf], example: Mapping[str, Tensor]) -> dict[str, str]:
    """For each input, its position among the leaves. An exporter keeps their order, and drops those that are unused."""
    names, found, start = list(case.free_inputs), {}, 0
    given = {leaf["given"]: at for at, leaf in enumerate(leaves)}
    for number, name in enumerate(names):
        spare = range(start, len(leaves) - (len(names) - number - 1))
        fitting = [at for at in spare if _fits(case, name, example[str(at)])]
        named = [at for at in fitting if name.partition(".")[0] == leaves[at]["name"]]
        tensors = [at for at in fitting if leaves[at]["is_tensor"]]
        by_name = [given[name]] if name in given and _fits(case, name, example[str(given[name])]) else []
        if not (choices := by_name or named or tensors or fitting):
            raise ReducerError(f"the exported model has the input '{name}', which is none of the example's arguments")
        found[name], start = str(choices[0]), choices[0] + 1
    return found


def _fits(case: Case, name: str, value: Tensor) -> bool:
    dims, shape = dims_of(case.inputs[name].type), _as_declared(value.mapped(), case.inputs[name].type).shape
    same = dims is None or (
        len(dims) == len(shape)
        and all(not isinstance(dim, int) or dim == size for dim, size in zip(dims, shape, strict=True))
    )
    return same and (
        not shape or element_type(case.inputs[name].type) == value.dtype or value.mapped().dtype.kind == "c"
    )


def _as_declared(array: Array, declared: object) -> Array:
    """The dynamo exporter holds a complex number as two floats, and a tracer may take a number in another type."""
    dtype = element_type(declared)  # type: ignore[arg-type]
    if dtype and array.dtype.kind == "c" and numpy_type(dtype).kind != "c":
        return np.stack([array.real, array.imag], -1)
    return array.astype(numpy_type(dtype)) if dtype and not array.shape else array


def fed(case: Case, binding: Mapping[str, str], values: Mapping[str, Tensor], store: Store) -> Case:
    def feed(name: str, value: Tensor) -> Tensor:
        same = value.dtype == element_type(case.inputs[name].type)
        return value if same else store.put(_as_declared(value.array(), case.inputs[name].type))

    return case.replace(feeds={name: feed(name, values[at]) for name, at in binding.items()})


def record_of(case: Case, results: Sequence[Tensor], numbers: Collection[int]) -> dict[str, Array] | None:
    """The module's results by the outputs' names. `numbers` are the positions of those that are no tensors."""
    tensors = [each for at, each in enumerate(results) if at not in numbers]
    listed = next((each for each in (results, tensors) if len(each) == len(case.outputs)), None)
    if listed is None:
        return None
    return {
        name: _as_declared(x.array(), value.type) for (name, value), x in zip(case.outputs.items(), listed, strict=True)
    }

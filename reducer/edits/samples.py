"""A few elements of each tensor, since all of them together may be larger than the disk."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.graph.case import STANDARD
from reducer.graph.facts import Candidate
from reducer.graph.node import Node
from reducer.graph.tensor import PACKED, Array, Shape, Tensor
from reducer.graph.types import element_type, is_container

_COUNT, _WHOLE = 1021, 1 << 24
# Each over `_WHOLE` is a place in the tensor. Steps of the golden ratio follow no channel, and miss no small stretch.
_PLACES = np.sort((np.arange(_COUNT) * 0.6180339887 % 1 * _WHOLE).astype(np.int64))
_NO_NUMBERS = {TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128, *PACKED}
_CONSTANTS = {"sample flat": np.array([-1]), "sample places": _PLACES, "sample whole": np.array(_WHOLE)}


class Sample(NamedTuple):
    shape: Shape
    values: Array  # As doubles, from the same places in every tensor of that shape.


def sample_of(tensor: Tensor) -> Sample:
    flat = tensor.mapped().reshape(-1)
    return Sample(tensor.shape, np.array(flat[_PLACES * flat.size // _WHOLE] if flat.size else flat, np.float64))


def sampled(candidate: Candidate, names: Iterable[str]) -> dict[str, Sample]:
    """From one run on the reference. Containers, strings and the like are left out."""
    case, facts = candidate
    types = {name: facts.types.get(name) for name in names}
    names = [name for name, t in types.items() if not is_container(t) and element_type(t) not in _NO_NUMBERS]
    held = {name: tensor for name in names if (tensor := case.feeds.get(name) or case.constants.get(name))}
    wanted, nodes = set(names) - held.keys(), list[Node]()
    # Each probe follows its node, so that the trace need not keep the tensor for later.
    for node in case.index.upstream(wanted):
        for proto in (node.proto, *(proto for name in node.outputs if name in wanted for proto in _probe(name))):
            nodes.append(Node.of(len(nodes), proto))
    ours = {name: Tensor(numpy_helper.from_array(array.astype(np.int64), name)) for name, array in _CONSTANTS.items()}
    probed = case.replace(nodes=tuple(nodes), constants={**case.constants, **ours}, outputs={}, original=None)
    probed = probed.replace(shell=_with_standard_operators(probed.shell))
    values = facts.renewed(probed).values(
        f"{name} {part}" for name in names if name in wanted for part in ("shape", "sample")
    )
    found = {name: sample_of(tensor) for name, tensor in held.items()}
    for name in names:
        shape, sample = values.get(f"{name} shape"), values.get(f"{name} sample")
        if shape and sample and shape.dtype == TensorProto.INT64:
            sizes = tuple(shape.array().ravel().tolist())
            if sample.shape == (_COUNT,) or 0 in sizes:
                found[name] = Sample(sizes, np.zeros(0) if 0 in sizes else sample.array().astype(np.float64))
    return found


def _with_standard_operators(shell: ModelProto) -> ModelProto:
    if any(entry.domain in STANDARD for entry in shell.opset_import):
        return shell
    shell = ModelProto.FromString(shell.SerializeToString())
    shell.opset_import.add(domain="", version=13)
    return shell


def _probe(name: str) -> list[NodeProto]:
    steps = (
        ("Shape", [name], "shape"),
        ("Size", [name], "size"),
        ("Mul", ["sample places", f"{name} size"], "scaled"),
        ("Div", [f"{name} scaled", "sample whole"], "places"),
        ("Reshape", [name, "sample flat"], "flat"),
        ("Gather", [f"{name} flat", f"{name} places"], "sample"),
    )
    return [helper.make_node(op, inputs, [f"{name} {part}"]) for op, inputs, part in steps]

"""Bury a known failure in a host: fed from one of the host's tensors, and feeding back into it."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from corpus.builder import Builder
from corpus.hosts import Host, Site
from corpus.known import Known, bodies

_FILLERS = ("Tanh", "Neg", "Sin", "Abs", "Sigmoid")


def opset_of(known: Known) -> int:
    return int(known.model().opset_import[0].version)


def bury(known: Known, host: Host, depth: float = 0.6, filler: int = 0, model: ModelProto | None = None) -> Host:
    """Change `host` in place. `depth` runs from 0 to 1; `filler` nodes are added to each If and Loop body.

    `model` stands in for the case's own, as when it has been scaled up.
    """
    site = host.sites[0 if known.options.get("comes_first") else int(depth * (len(host.sites) - 1))]
    graph, guest = host.model.graph, (model or known.model()).graph
    prefix = f"layer{len(graph.node)}"
    b = Builder(graph, prefix, seed=len(graph.node))
    _add_filler(guest, filler, b)
    _rename(guest, {}, prefix)
    flat = b.op("Reshape", site.name, b.integers(-1))
    feeds = {value.name: _feed(value, value.name.split(".", 1)[1], known, flat, site, host, b) for value in guest.input}
    _rename(guest, feeds)
    graph.initializer.extend(guest.initializer)
    graph.value_info.extend(guest.value_info)
    b.nodes.extend(guest.node)
    merged = site.name
    for value in guest.output:
        # Flattening hides a wrong rank, and some failures need a tensor to be a graph output.
        kept = value.name.split(".", 1)[1] in known.facts.get("keep_outputs", ())
        (graph.output if kept else graph.value_info).append(value)
        is_number = value.type.tensor_type.elem_type not in (0, TensorProto.STRING)
        if kept and (len(guest.output) > 1 or not is_number):
            continue
        row = b.op("Reshape", b.op("Cast", _digestible(value, known, b), to=TensorProto.FLOAT), b.integers(-1))
        padded = b.op("Concat", row, b.constant(np.zeros(site.width)), axis=0)
        part = b.op("Reshape", b.op("Slice", padded, b.integers(0), b.integers(site.width)), b.integers(site.width))
        merged = b.op("Add", merged, part)
    for name in known.options.get("exposed", ()):  # A tensor inside the case, which must be a graph output.
        inferred = onnx.shape_inference.infer_shapes(known.model()).graph.value_info
        graph.output.append(
            helper.make_value_info(f"{prefix}.{name}", next(v for v in inferred if v.name == name).type)
        )
    splice(graph, site, merged, b)
    return host


def save(host: Host, folder: Path) -> tuple[Path, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(host.model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **host.inputs)  # type: ignore[arg-type]
    return folder / "model.onnx", folder / "inputs.npz"


def _feed(value: ValueInfoProto, name: str, known: Known, flat: str, site: Site, host: Host, b: Builder) -> str:
    """Derive one of the case's inputs from the host's tensor."""
    options, dtype = known.options, value.type.tensor_type.elem_type
    dims = [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
    if name in options.get("graph_inputs", {}):  # The failure needs it to be one.
        host.model.graph.input.append(value)
        given = np.asarray(options["graph_inputs"][name], helper.tensor_dtype_to_np_dtype(dtype))
        host.inputs[value.name] = given.astype(str) if dtype == TensorProto.STRING else given
        return str(value.name)
    if any(isinstance(dim, str) for dim in dims):  # Only a graph input can bring a dynamic dimension.
        host.model.graph.input.append(value)
        shape = [options["profile"][dim][1] if isinstance(dim, str) else dim for dim in dims]
        host.inputs[value.name] = b.rng.standard_normal(shape, np.float32)
        return b.op("Add", value.name, b.op("Gather", flat, b.constant(0, np.int64)))
    x = b.op("Gather", flat, b.constant(b.rng.integers(site.size, size=[int(dim) for dim in dims]), np.int64))
    if name in options.get("values", {}):
        zero = b.op("Cast", b.op("Mul", x, b.constant(0)), to=dtype)
        return b.op("Add", zero, b.constant(options["values"][name], helper.tensor_dtype_to_np_dtype(dtype)))
    if dtype == TensorProto.BOOL:
        return b.op("Greater", x, b.constant(0))
    if dtype in (TensorProto.INT8, TensorProto.UINT8):
        x = b.op("Mul", b.op("Sin" if dtype == TensorProto.INT8 else "Sigmoid", x), b.constant(100))
    if "input_scale" in options:
        x = b.op("Mul", x, b.constant(options["input_scale"]))
    if "input_offset" in options:
        x = b.op("Add", x, b.constant(options["input_offset"]))
    return x if dtype == TensorProto.FLOAT else b.op("Cast", x, to=dtype)


def _digestible(value: ValueInfoProto, known: Known, b: Builder) -> str:
    """Keep an error in the last digit of a huge integer from being lost in the cast to float."""
    offset = known.options.get("output_offset")
    return str(value.name) if offset is None else b.op("Sub", value.name, b.constant(offset, np.int64))


def splice(graph: GraphProto, site: Site, merged: str, b: Builder) -> None:
    """Insert the new nodes after the site's producer, and make all that came later read `merged`."""
    nodes = list(graph.node)
    after = next(at for at, node in enumerate(nodes) if site.name in node.output) + 1
    for node in nodes[after:]:
        node.input[:] = [merged if name == site.name else name for name in node.input]
    ordered = GraphProto(node=[*nodes[:after], *b.nodes, *nodes[after:]])
    del graph.node[:]
    graph.node.extend(ordered.node)


def _rename(graph: GraphProto, names: dict[str, str], prefix: str = "") -> None:
    def new(name: str) -> str:
        return names.get(name, f"{prefix}.{name}" if name and prefix else name)

    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = new(value.name)
    for tensor in graph.initializer:
        tensor.name = new(tensor.name)
    for node in graph.node:
        node.input[:], node.output[:] = map(new, node.input), map(new, node.output)
    for body in bodies(graph):
        _rename(body, names, prefix)


def _add_filler(graph: GraphProto, count: int, b: Builder) -> None:
    """Pass a float output of each body through `count` more nodes, some of them on side branches."""
    for body in bodies(graph) if count else ():
        _add_filler(body, count, b)
        floats = (TensorProto.FLOAT, TensorProto.FLOAT16)
        output = next(value for value in body.output if value.type.tensor_type.elem_type in floats)
        chain, tag = [output.name], b.rng.integers(10**6)
        for number in range(count):
            binary = number % 4 == 3
            op = str(b.rng.choice(("Add", "Mul") if binary else _FILLERS))
            inputs = [chain[-1], chain[-3]] if binary else [chain[-1]]
            chain.append(f"filler{tag}_{number}")
            body.node.append(helper.make_node(op, inputs, chain[-1:]))
        output.name = chain[-1]

"""A small helper for writing graphs node by node."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper


class Builder:
    """Collects nodes in `nodes`, and adds weights to `graph`. With `data`, large weights go to that file."""

    def __init__(self, graph: GraphProto, prefix: str, seed: int = 0, data: Path | None = None) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.rng = np.random.default_rng(seed)
        self._prefix = prefix
        self._data = data

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"/{self._prefix}/{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        array = np.asarray(value, dtype)
        tensor = numpy_helper.from_array(array, f"{self._prefix}.weight_{len(self.graph.initializer)}")
        if self._data and array.nbytes >= 1024:
            with self._data.open("ab") as file:
                place = {"location": self._data.name, "offset": file.tell(), "length": file.write(tensor.raw_data)}
            tensor.ClearField("raw_data")
            tensor.data_location = TensorProto.EXTERNAL
            for key, entry in place.items():
                tensor.external_data.add(key=key, value=str(entry))
        self.graph.initializer.append(tensor)
        return str(tensor.name)

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weight(self, *shape: int, fan_in: int = 1) -> str:
        uniform = self.rng.random(shape, np.float32) - np.float32(0.5)
        return self.constant(uniform * np.float32((12 / fan_in) ** 0.5))

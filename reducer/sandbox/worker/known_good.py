"""A known-good model that a runtime must get right before it is trusted."""

from __future__ import annotations

from typing import Any

import numpy as np

# <ir_version: 7, opset_import: ["": 13]> g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }
MODEL = bytes.fromhex(
    "08073a420a130a01780a017812017922064d61744d756c3a001201675a130a0178120e0a0c080112080a0208020a02080262"
    "130a0179120e0a0c080112080a0208020a02080242040a00100d"
)
FEEDS = {"x": np.array([[1, 2], [3, 4]], np.float32)}


def verify(output: Any) -> None:
    if not np.array_equal(output, [[7, 10], [15, 22]]):
        raise RuntimeError(f"a known-good MatMul gave the wrong answer: {np.asarray(output).tolist()}")

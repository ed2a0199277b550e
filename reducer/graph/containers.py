"""Sequences, maps and optionals, held as plain arrays with derived names: their parts.

The items of a sequence `s` are `s[0]`, `s[1]` and so on, and an empty one is an empty array `s[]`. A map `m` is
`m[keys]` and `m[values]`, in the order of its keys. An optional is what it holds, or is absent. So all that compares,
stores or scrubs tensors serves for these too. Workers use this, and scripts copy `nest` and `flatten`.
"""

from __future__ import annotations

import re
from typing import Any, Container, Mapping

import numpy as np

_LAST_STEP = re.compile(r"\[(\d*|keys|values)\]\Z")


def nest(name: str, arrays: Mapping[str, Any]) -> Any:
    """Put a sequence, a map or an optional together from its arrays."""
    if name in arrays:
        return arrays[name]
    if name + "[keys]" in arrays:
        return dict(zip(arrays[name + "[keys]"].tolist(), arrays[name + "[values]"].tolist()))
    if not any(part.startswith(name + "[") for part in arrays):
        return None
    items: Any = []
    while (item := nest(f"{name}[{len(items)}]", arrays)) is not None:
        items.append(item)
    return items


def flatten(name: str, value: Any) -> dict[str, Any]:
    """Take a sequence, a map or an optional apart into arrays."""
    if isinstance(value, dict):
        keys = sorted(value)
        values = np.array([value[key] for key in keys])
        narrow = values.astype(np.float32) if values.dtype.kind == "f" else values  # ONNX's operators give no doubles.
        return {name + "[keys]": np.array(keys), name + "[values]": narrow}
    if isinstance(value, (list, tuple)):
        parts = [part for at, item in enumerate(value) for part in flatten(f"{name}[{at}]", item).items()]
        return dict(parts) if value else {name + "[]": np.zeros(0, np.float32)}
    return {name: value} if isinstance(value, (np.ndarray, np.generic)) else {}


def owner(part: str, ports: Container[str]) -> str:
    """The input or output among `ports` that this array is, or is a part of. Its own name if there is none."""
    name = part
    while name not in ports:
        name, found = _LAST_STEP.subn("", name)
        if not found:
            return part
    return name

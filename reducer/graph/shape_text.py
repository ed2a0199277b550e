"""Shapes as flags take them. This module does not import onnx, since logs are read before any worker starts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def format_shapes(shapes: Mapping[str, Iterable[int]]) -> str:
    return ",".join(f"{quoted(name)}:{'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items())


def quoted(name: str) -> str:
    return f"'{name}'" if ":" in name else name

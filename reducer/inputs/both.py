"""Give a converted model and its original the same inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.graph.tensor import Shape
from reducer.graph.types import static_shape
from reducer.inputs.fit import fit_inputs

_MOST_NAMED = 8


def check_correspondence(converted: Case, original: Case) -> None:
    """Inputs and outputs go by name. A converter may drop an input that nothing reads."""
    problems = []
    for side, one, other in (("the model", converted, original), ("the original", original, converted)):
        read = (name for name in one.free_inputs if name in one.index.consumers or name in one.outputs)
        alone = {
            "input": [name for name in read if name not in other.free_inputs],
            "output": [name for name in one.outputs if name not in other.outputs],
        }
        for port, names in alone.items():
            listed = ", ".join(f"'{name}'" for name in names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
            problems += [f"only {side} has the {port}{'s' * (len(names) > 1)} {listed}"] if names else []
    if problems:
        raise ReducerError(f"the two models do not correspond: {'; '.join(problems)}")


def fixed_shapes(converted: Case, original: Case) -> dict[str, Shape]:
    """Those that only the original demands."""
    shapes = {name: static_shape(value.type) for name, value in original.free_inputs.items()}
    loose = {name for name, value in converted.free_inputs.items() if static_shape(value.type) is None}
    return {name: shape for name, shape in shapes.items() if shape is not None and name in loose}


def with_original(converted: Case, original: Case, arrays: Mapping[str, Any], store: Store) -> Case:
    """`arrays` are the inputs as given, before they were fitted to the converted model's types."""
    used = {
        name: value for name, value in original.inputs.items() if name in converted.inputs.keys() | original.constants
    }
    original = original.replace(inputs=used)
    try:
        fitted = fit_inputs(arrays, original, "the inputs")
    except ReducerError as error:
        raise ReducerError(f"the two models do not correspond: in the original, {error}") from None
    feeds = {name: store.put(array) for name, array in fitted.items()}
    return converted.replace(original=original.replace(feeds=feeds, origins=converted.origins))

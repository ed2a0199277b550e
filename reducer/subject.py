"""Load the user's model and inputs into the first case."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import fields
from typing import Any

from reducer.errors import ReducerError
from reducer.model.case import Case, Origin
from reducer.model.generate import Recipe, generate_inputs
from reducer.model.inputs import read_inputs
from reducer.model.load import load_model
from reducer.model.profile import given_profiles, parse_shapes
from reducer.model.store import Store
from reducer.model.tensor import span_of
from reducer.model.types import is_container
from reducer.model.values import GENERATED
from reducer.runtimes.weights import model_tensors
from reducer.sandbox.spec import Spec
from reducer.settings import Settings

# These change how fast the answer comes, not what a check finds, so a run may resume with others.
_PACE_SETTINGS = {"jobs", "memory", "time_budget", "repeat", "keep_names", "scrub", "min_good"}
_HASHED_BYTES = 32 << 20


def load_case(source: Any, settings: Settings, runtime: Spec | None, store: Store) -> Case:
    case = Case.of(load_model(source, store)).but(options=runtime.options if runtime else {})
    containers = [name for name, value in case.free_inputs.items() if is_container(value.type)]
    if containers and runtime and runtime.backend != "trt":
        raise ReducerError(f"the input '{containers[0]}' is a sequence, map or optional; only tensors can be fed")
    return with_inputs(case, settings, store, Recipe())


def with_inputs(case: Case, settings: Settings, store: Store, recipe: Recipe) -> Case:
    texts = (settings.shapes, settings.min_shapes, settings.opt_shapes, settings.max_shapes)
    fixed, low, best, high = (parse_shapes(text, case) for text in texts)
    if settings.inputs is None:
        arrays = generate_inputs(case, settings.seed, {**high, **low, **best, **fixed}, recipe)
    else:
        arrays = read_inputs(settings.inputs, case)
    for name, shape in fixed.items():
        if arrays[name].shape != shape:
            raise ReducerError(
                f"--shapes gives '{name}' the shape {list(shape)}, but its value has {list(arrays[name].shape)}"
            )
    origins = dict.fromkeys(arrays if settings.inputs is None else (), Origin(GENERATED))
    case = case.but(feeds={name: store.put(array) for name, array in arrays.items()}, origins=origins)
    return case.but(profiles=given_profiles(case, low, best, high))


def identity(case: Case, settings: Settings, versions: dict[str, str]) -> str:
    """Changes when the model, its weights, the inputs, the options, the check's files or the runtime change."""
    files = {span.path for tensor in model_tensors(case.model()) if (span := span_of(tensor))}
    files.update(filter(os.path.isfile, settings.check or ()))
    chosen = {f.name: getattr(settings, f.name) for f in fields(settings) if f.name not in _PACE_SETTINGS}
    chosen["inputs"] = settings.inputs is None
    stamps = [_stamp(path) for path in sorted(files)]
    return hashlib.sha1(json.dumps([case.key, chosen, versions, stamps], default=repr).encode()).hexdigest()


def _stamp(path: str) -> object:
    status = os.stat(path)
    if status.st_size > _HASHED_BYTES:
        return status.st_size, status.st_mtime_ns
    with open(path, "rb") as file:
        return hashlib.sha1(file.read()).hexdigest()

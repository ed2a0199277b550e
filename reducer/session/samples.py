"""Load the user's model and inputs into the first cases."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reducer.base.errors import ReducerError
from reducer.base.failure import Stage
from reducer.edits.sizes.shrink import made_static
from reducer.edits.values import GENERATED
from reducer.graph.case import Case, Origin
from reducer.graph.containers import owner
from reducer.graph.load import load_model
from reducer.graph.store import Store
from reducer.graph.tensor import span_of
from reducer.graph.types import dims_of
from reducer.graph.weights import model_tensors
from reducer.inputs.both import check_correspondence, fixed_shapes, with_original
from reducer.inputs.files import Reader, Sample
from reducer.inputs.fit import fit_inputs
from reducer.inputs.generate import Recipe, generate_inputs, parse_ranges
from reducer.inputs.loader import run_loader
from reducer.inputs.parts import unfeedable
from reducer.inputs.shapes import check_sizes, given_profiles, holds_shape, parse_shapes, split_sizes, with_sizes
from reducer.session.options import OPTIONS
from reducer.session.settings import NO_REFERENCE, Settings
from reducer.subjects import registry
from reducer.subjects.runtime import Runtime

_HASHED_BYTES = 32 << 20
_LOG = logging.getLogger("reducer")


def load_cases(
    source: Any,
    settings: Settings,
    runtime: Runtime | None,
    store: Store,
    note: Callable[[str], None] = _LOG.warning,
    versions: Callable[[], Mapping[str, str]] = dict,
) -> list[Case]:
    """One case for each sample of inputs. `note` hears of files that were left out, or bound by a guess.

    `versions` gives the runtime's. It is called only where a file depends on them, since it waits for a worker.
    """
    case = load_case(source, settings, runtime, store)
    if settings.generates_inputs:
        return [with_generated_inputs(case, settings, store, Recipe())]
    samples = given_samples(case, settings, runtime, note, versions)
    cases = [with_inputs(case, settings, store, fit_inputs(sample, case, where), sample) for where, sample in samples]
    fed = {owner(part, case.inputs) for each in cases for part in each.feeds}
    for name in (name for name in case.container_inputs if name not in fed and name not in unfeedable(case)):
        note(f"the optional input '{name}' has no value, so it is absent")
    return cases


def load_case(source: Any, settings: Settings, runtime: Runtime | None, store: Store) -> Case:
    """The model and its original, with no inputs yet."""
    formats = [each for backend in registry.backends().values() for each in backend.file_formats]
    case = Case.of(load_model(source, store, formats))
    if settings.original is not None:
        original = Case.of(load_model(settings.original, store, formats))
        check_correspondence(case, original)
        case = case.replace(original=original)
    if runtime:
        case = case.replace(options=runtime.backend.bound_options(runtime.options, case))
    if (refused := unfeedable(case)) and runtime and runtime.backend.first_stage is not Stage.PARSE:
        raise ReducerError(f"the input '{refused[0]}' cannot be fed: it is sparse, or holds a type that numpy lacks")
    return case


def given_samples(
    case: Case,
    settings: Settings,
    runtime: Runtime | None,
    note: Callable[[str], None],
    versions: Callable[[], Mapping[str, str]],
) -> list[tuple[str, Mapping[str, Any]]]:
    """The user's samples as they were read, each after the name of its source."""
    fixed, _, best, _ = _shapes(case, settings)
    shapes = {k: v for k, v in {**best, **fixed}.items() if not holds_shape(case, k, v)}
    reader = Reader(
        case.free_inputs,
        {**with_sizes(case, _sizes(case, settings)), **shapes},
        defaulted=case.inputs,
        takes_int32=lambda: bool(runtime and runtime.backend.takes_int32_files(versions())),
    )
    samples: list[tuple[str, Mapping[str, Any]]] = []
    for given in settings.input_sources:
        samples += (
            [("the inputs", given)]
            if isinstance(given, Mapping)
            else [(os.fspath(given), s) for s in reader.samples(given)]
        )
    for text in reader.notes:
        note(text)
    if script := settings.data_loader_script:
        samples += [(f"the data loader {script}", sample) for sample in run_loader(os.fspath(script))]
    return samples


def with_generated_inputs(
    case: Case, settings: Settings, store: Store, recipe: Recipe, sizes: Mapping[str, int] | None = None
) -> Case:
    """`sizes` are for dynamic dimensions, in place of the user's."""
    fixed, low, best, high = _shapes(case, settings)
    shapes = {**(fixed_shapes(case, case.original) if case.original else {}), **high, **low, **best, **fixed}
    values = {name: shape for name, shape in shapes.items() if holds_shape(case, name, shape)}
    shapes = {name: shape for name, shape in shapes.items() if name not in values}
    ranges = parse_ranges(settings.val_range, case)
    arrays = generate_inputs(case, settings.seed, shapes, recipe, ranges, sizes or _sizes(case, settings))
    for name, value in values.items():
        arrays[name].flat[:] = value
    return with_inputs(case.replace(origins=dict.fromkeys(arrays, Origin(GENERATED))), settings, store, arrays)


def _shapes(case: Case, settings: Settings) -> list[dict[str, tuple[int, ...]]]:
    texts = (split_sizes(settings.shapes, case)[0], settings.min_shapes, settings.opt_shapes, settings.max_shapes)
    return [parse_shapes(text, case) for text in texts]


def _sizes(case: Case, settings: Settings) -> dict[str, int]:
    return split_sizes(settings.shapes, case)[1]


def with_inputs(
    case: Case, settings: Settings, store: Store, arrays: Sample, given: Mapping[str, Any] | None = None
) -> Case:
    """`given` is what `arrays` were before they were fitted to the model."""
    fixed, low, best, high = _shapes(case, settings)
    if named := [
        name for name in case.container_inputs if name in {**fixed, **low, **best, **high} and name not in arrays
    ]:
        raise ReducerError(f"'{named[0]}' is no plain tensor, so it has no shape to set; give its value with --inputs")
    for name, shape in fixed.items():
        if arrays[name].shape != shape and not holds_shape(case, name, shape):
            raise ReducerError(
                f"--shapes gives '{name}' the shape {list(shape)}, but its value has {list(arrays[name].shape)}"
            )
    if sizes := _sizes(case, settings):
        for name in arrays.keys() & case.inputs.keys():
            check_sizes(case, name, arrays[name].shape, sizes)
    case = case.replace(feeds={name: store.put(array) for name, array in arrays.items()})
    if case.original:
        case = with_original(case, case.original, given or arrays, store)
    if settings.fix_shapes:
        case = made_static(case, [(n, at) for n in fixed for at in range(len(dims_of(case.inputs[n].type) or ()))])
    return case.replace(profiles=given_profiles(case, low, best, high))


def identity(cases: Sequence[Case], settings: Settings, versions: dict[str, str]) -> str:
    """Changes when the model, the inputs, the options, the check's files, the runtime or its libraries do."""
    models = [side.model() for side in (cases[0], cases[0].original) if side]
    files = {span.path for model in models for tensor in model_tensors(model) if (span := span_of(tensor))}
    files.update(filter(os.path.isfile, settings.check or ()))
    specs = [spec for spec in (settings.runtime, settings.against, settings.control) if spec and spec != NO_REFERENCE]
    for launch in (Runtime.parse(spec).launch for spec in specs):
        files.update(path for variable in launch.libraries for path in launch.library_paths(variable))
    chosen = {name: getattr(settings, name) for name, option in OPTIONS.items() if option.identity}
    chosen["inputs"], chosen["original"] = settings.inputs is None, settings.original is not None
    # Only what was set counts, so that a release with a new option still resumes an older one's run.
    chosen = {name: value for name, value in chosen.items() if value is not False and value not in (None, (), [])}
    stamps = [_stamp(path) for path in sorted(files)]
    keys = [case.key for case in cases]
    return hashlib.sha1(json.dumps([keys, chosen, versions, stamps], default=repr).encode()).hexdigest()


def _stamp(path: str) -> object:
    status = os.stat(path)
    if status.st_size > _HASHED_BYTES:
        return status.st_size, status.st_mtime_ns
    with open(path, "rb") as file:
        return hashlib.sha1(file.read()).hexdigest()

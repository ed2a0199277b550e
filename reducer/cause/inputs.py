"""`bad-input`: the references reject these inputs too, and take others."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind, Stage
from reducer.cause.inquiry import Answer, Inquiry
from reducer.edits.precision import widened
from reducer.graph.case import Case, Profile
from reducer.graph.node import label
from reducer.graph.tensor import Array
from reducer.graph.types import dims_of
from reducer.inputs.generate import Recipe, generate_inputs, recipes
from reducer.oracle.evidence import CauseKind
from reducer.subjects import references
from reducer.subjects.runs import run_case
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import Trace, at_extent

_MOST_TRIED = 12  # Each costs a run of the whole model.
_MOST_BISECTED_BYTES = 512 << 20
_LOOKUPS = ("Gather", "GatherElements")


def bad_input(inquiry: Inquiry) -> Answer | None:
    if inquiry.failure.kind is Kind.NAN and not inquiry.failure.code:
        return _outside_the_domain(inquiry)
    if inquiry.failure.stops_the_run and (answer := _impossible_profile(inquiry)):
        return answer
    if not inquiry.failure.stops_the_run or inquiry.runs_elsewhere or not (run := inquiry.rejected_at(Stage.RUN)):
        return None
    original, reference = inquiry.original, run.runtime
    if run_case(inquiry.runner.executor, reference, original, inquiry.options).executed:
        return None
    evidence = [f"{reference.portable} rejects it too: {run.problem}"]
    shapes = {name: feed.shape for name, feed in original.tensor_feeds.items()}
    for recipe in (Recipe(), Recipe(values="zeros"), Recipe(values="ones")):
        if _takes(inquiry, reference, made := _generated(original, shapes, recipe)):
            alone = (name for name in [*made][:_MOST_TRIED] if _takes(inquiry, reference, {name: made[name]}))
            names = [name] if (name := next(alone, None)) else list(made)
            private = _index_out_of_range(inquiry, names) or f"It runs with other values of {_quoted(names)}."
            evidence.append("The whole model runs there with other values of the same shapes.")
            return Answer(CauseKind.BAD_INPUT, "The model cannot take these input values.", evidence, [private])
    quick = original.size.bytes <= _MOST_BISECTED_BYTES and not reference.backend.is_evaluator
    resized = [recipe for recipe in recipes(original) if recipe.length not in (None, 1) or recipe.batch > 1]
    for made in (
        _generated(original, {}, recipe) for recipe in (Recipe(), Recipe(length=1), *(resized if quick else ()))
    ):
        if not _takes(inquiry, reference, made):
            continue
        given, taken = ([f"{n} {list(of[n].shape)}" for n in made] for of in (original.feeds, made))
        evidence.append("The whole model runs there with inputs of other shapes.")
        private = (
            f"It rejects {', '.join(given)}, and takes {', '.join(taken)}.{_largest_size(inquiry, reference, made)}"
        )
        advice = "If it should take both, the fault is that of the tool that wrote the model."
        return Answer(CauseKind.BAD_INPUT, "The model cannot take inputs of these shapes.", evidence, [private, advice])
    return None


def _impossible_profile(inquiry: Inquiry) -> Answer | None:
    """The model cannot run at one end of the range that it is built for, and the failure goes with that range."""
    case, original = inquiry.case, inquiry.original
    if not (case.profiles and (run := inquiry.runs_elsewhere)):
        return None
    # A repro may have lost the nodes that reject the shapes, and kept only the names that tie them together.
    blamed = inquiry.runtime.backend.messages.blames_profile(inquiry.failure.message)
    blamed = blamed and _loads(inquiry, run.runtime)
    judged = [original] if blamed else [case, original]
    impossible = [
        bound
        for corner, bound in enumerate(Profile._fields)
        if not any(_takes_corner(inquiry, run.runtime, each, corner) for each in judged)
    ]
    if not impossible:
        return None
    # What is left of the range stays dynamic, since that alone may be what fails.
    possible = {
        name: profile._replace(**dict.fromkeys(impossible, profile.opt))
        for name, profile in case.profiles.items()
        if "opt" not in impossible
    }
    until = replace(inquiry.options, until=inquiry.failure.stage)
    # With no opt, nothing is left to build for, and the runtime's own word must do.
    tested = bool(possible) or not blamed
    if tested and inquiry.subject.observe(case.replace(profiles=possible), until).failures:
        return None
    bound = impossible[0]
    shapes = ", ".join(f"{name} {list(getattr(profile, bound))}" for name, profile in original.profiles.items())
    builds = " Without that end, it builds." if tested else ""
    evidence = [f"{run.runtime.portable} cannot run it at the profile's {bound}.{builds}"]
    summary = "The profile has shapes that the model cannot take."
    return Answer(CauseKind.BAD_INPUT, summary, evidence, [f"It rejects {shapes}."])


def _loads(inquiry: Inquiry, reference: Runtime) -> bool:
    """Whether it gets as far as to take or reject the whole model's inputs."""
    run = run_case(inquiry.runner.executor, reference, inquiry.original, inquiry.options)
    return run.executed or bool(run.failure and run.failure.kind is Kind.ERROR and run.failure.stage is Stage.RUN)


def _takes_corner(inquiry: Inquiry, reference: Runtime, case: Case, corner: int) -> bool:
    arrays = {name: at_extent(case, name, profile[corner]) for name, profile in case.profiles.items()}
    return not arrays or _takes(replace(inquiry, original=case), reference, arrays)


def _largest_size(inquiry: Inquiry, reference: Runtime, taken: Mapping[str, Array]) -> str:
    """By bisection, for a named dimension that is too long, such as a sequence beyond its table of positions."""
    case, store = inquiry.original, inquiry.runner.store
    if case.size.bytes > _MOST_BISECTED_BYTES:
        return ""
    smaller = case.replace(feeds={**case.feeds, **{name: store.put(array) for name, array in taken.items()}}).symbols

    def rejects(symbol: str, size: int) -> bool:
        dims = {name: dims_of(case.inputs[name].type) or [] for name in case.tensor_feeds}
        cut = {name: tuple(slice(size if dim == symbol else None) for dim in dims[name]) for name in dims}
        return not _takes(inquiry, reference, {name: np.asarray(case.feeds[name].array()[cut[name]]) for name in cut})

    for symbol, given in case.symbols.items():
        if (low := smaller.get(symbol, given)) < given and not rejects(symbol, low):
            limit = bisect.bisect_left(range(given), True, low + 1, key=partial(rejects, symbol))
            return f" It runs with {symbol} = {limit - 1}, and not with {limit}."
    return ""


def _outside_the_domain(inquiry: Inquiry) -> Answer | None:
    """NaN that is the model's true result for these inputs, as for the root of a negative number."""
    original, runner = inquiry.original, inquiry.runner
    wide = references.first_in_time(runner.executor, runner.references, widened(original, runner.store))
    if wide is None or wide.finite:
        return None
    shapes = {name: feed.shape for name, feed in original.tensor_feeds.items()}
    for recipe in (Recipe(), Recipe(values="ones")):
        if _takes(inquiry, wide.runtime, _generated(original, shapes, recipe), finite=True):
            evidence = [f"{wide.runtime.portable} gives NaN or Inf too, even in float64, and not for other inputs."]
            return Answer(CauseKind.BAD_INPUT, "NaN or Inf is the model's true result for these inputs.", evidence)
    return None


def _generated(case: Case, shapes: Mapping[str, tuple[int, ...]], recipe: Recipe) -> dict[str, Array]:
    try:
        return {n: a for n, a in generate_inputs(case, 0, shapes, recipe).items() if n in case.tensor_feeds}
    except ReducerError:  # Too large.
        return {}


def _takes(inquiry: Inquiry, reference: Runtime, arrays: Mapping[str, Array], finite: bool = False) -> bool:
    case, runner = inquiry.original, inquiry.runner
    case = case.replace(feeds={**case.feeds, **{name: runner.store.put(array) for name, array in arrays.items()}})
    run = run_case(runner.executor, reference, case, inquiry.options) if arrays else None
    return run is not None and (run.finite if finite else run.executed)


def _index_out_of_range(inquiry: Inquiry, names: list[str]) -> str | None:
    case = inquiry.original
    reached = case.index.downstream(node for name in names for node in case.index.consumers.get(name, ())).union(names)
    lookups = [node for node in case.index.order if node.op in _LOOKUPS and reached.intersection(node.proto.input[1:])]
    trace = Trace(inquiry.runner, case)
    for node in lookups[:_MOST_TRIED]:
        table, indices = node.proto.input
        if len(values := trace.values([table, indices])) < 2:
            continue
        axis = next((entry.i for entry in node.proto.attribute if entry.name == "axis"), 0)
        size, array = values[table].shape[axis], values[indices].array()
        if len(outside := np.argwhere((array < -size) | (array >= size))):
            value = array[tuple(outside[0])]
            # Where the index is only a reshaped or cast input, the input's own element says more.
            holders = ((name, np.argwhere(case.feeds[name].array() == value)) for name in names)
            name, places = next((each for each in holders if len(each[1])), (indices, outside))
            return (
                f"{name}[{','.join(map(str, places[0]))}] is {value}, and {label(node)} has {size:,} "
                f"{'rows' if axis == 0 else f'entries on axis {axis}'}, so {-size} to {size - 1} is allowed."
            )
    return None


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)

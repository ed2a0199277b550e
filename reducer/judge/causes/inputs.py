"""The references reject these inputs too. That is `bad-input`, unless we made them or the model declares them."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from reducer.base.failure import Stage, StepName
from reducer.edits.precision import widened
from reducer.graph.case import Case, Profile
from reducer.graph.node import label
from reducer.graph.source import source_of
from reducer.graph.tensor import Array
from reducer.graph.types import dims_of
from reducer.inputs.generate import Recipe, recipes
from reducer.inputs.solve import dynamic_sizes, shown_dimension
from reducer.judge.causes import validity
from reducer.judge.causes.diagnosis import Chosen, Diagnosis, rejection
from reducer.judge.evidence import (
    Answer,
    Evidence,
    IndexOutOfRange,
    LargestSize,
    NotFiniteEither,
    OneSize,
    Reason,
    RejectsProfile,
    Shapes,
    TakesOtherValues,
)
from reducer.judge.sizes import InputTrials
from reducer.subjects import references
from reducer.subjects.runs import Run
from reducer.tracing.trace import Trace, at_extent

_MOST_TRIED = 12  # Each costs a run of the whole model.
_MOST_BISECTED_BYTES = 512 << 20
_LOOKUPS = ("Gather", "GatherElements")


def rejected_inputs(d: Diagnosis) -> Answer | None:
    if not d.failure.stops_the_run:
        return None
    if answer := _impossible_profile(d):
        return answer
    # A runtime that builds for the inputs' shapes meets them before it runs.
    meets_inputs = d.failure.stage is Stage.RUN or (d.case.dynamic and not _refuses_for_certain(d))
    if not (meets_inputs and (run := d.rejected_at(Stage.RUN))) or (
        d.runs_elsewhere and run.runtime.backend.is_evaluator
    ):
        return None
    tested = d.runtime.for_case(d.case)  # If it is a reference itself, it is quicker than the one in plain Python.
    runtime = tested if run.runtime.backend.is_evaluator and tested in d.runner.references else run.runtime
    trials = InputTrials(d.runner, runtime, d.case, d.timeout)
    shapes = {name: feed.shape for name, feed in d.case.tensor_feeds.items()}
    for recipe in () if d.runs_elsewhere else (Recipe(), Recipe(values="zeros"), Recipe(values="ones")):
        if trials.takes(made := trials.generated(recipe, shapes)):
            alone = (name for name in [*made][:_MOST_TRIED] if trials.takes({name: made[name]}))
            names = [name] if (name := next(alone, None)) else list(made)
            return _blame(
                d, Reason.BAD_VALUES, rejection(run), _index_out_of_range(d, names) or TakesOtherValues(names)
            )
    quick = d.case.size.bytes <= _MOST_BISECTED_BYTES and not runtime.backend.is_evaluator
    resized = [recipe for recipe in recipes(d.case) if recipe.length not in (None, 1) or recipe.batch > 1]
    usual = map(trials.generated, (Recipe(), Recipe(length=1)))
    others = itertools.chain(trials.sized_like(run), map(trials.generated, resized)) if quick else ()
    for made in itertools.chain(usual, others) if d.case.dynamic else ():
        if trials.takes(made):
            return _of_shapes(d, run, trials, made)
    return None


def _refuses_for_certain(d: Diagnosis) -> bool:
    messages = d.runtime.backend.messages
    return messages.refuses_in_words(d.failure) and not messages.may_blame_model(d.failure)


def _blame(d: Diagnosis, reason: Reason, *evidence: Evidence | None) -> Answer:
    is_users = (Chosen.SHAPES if reason is Reason.BAD_SHAPES else Chosen.VALUES) in d.chosen
    return d.answer(reason if is_users else Reason.REJECTS_OUR_INPUTS, *evidence, step=StepName.MODEL)


def _of_shapes(d: Diagnosis, run: Run, trials: InputTrials, taken: Mapping[str, Array]) -> Answer:
    given = {name: feed.shape for name, feed in d.case.tensor_feeds.items()}
    shapes = Shapes(given, {name: array.shape for name, array in taken.items()})
    ours, theirs = (dynamic_sizes(d.case, each) for each in (shapes.taken, given))
    for dimension in (each for each in ours if theirs.get(each, ours[each]) != ours[each]):
        if trials.other_size(ours, dimension) is None and not trials.is_tied_to_weights(run):
            node = trials.rejecting_node(run)
            where, source = (label(node), source_of(node.proto)) if node else ("", "")
            frozen = OneSize(shown_dimension(d.case, dimension), ours[dimension], where, source)
            return validity.invalid(d, Reason.FROZEN_DIMENSION, frozen, rejection(run))
    return _blame(d, Reason.BAD_SHAPES, rejection(run), shapes, _largest_size(d.case, trials, ours))


def _impossible_profile(d: Diagnosis) -> Answer | None:
    """The model cannot run at one end of the range that it is built for, and the failure goes with that range."""
    case = d.case
    if not (case.profiles and (run := d.runs_elsewhere)):
        return None
    trials = InputTrials(d.runner, run.runtime, case, d.timeout)
    corners = {
        bound: {name: at_extent(case, name, profile[at]) for name, profile in case.profiles.items()}
        for at, bound in enumerate(Profile._fields)
    }
    if not (impossible := [bound for bound, arrays in corners.items() if not trials.takes(arrays)]):
        return None
    # What is left of the range stays dynamic, since that alone may be what fails.
    possible = {
        name: profile._replace(**dict.fromkeys(impossible, profile.opt))
        for name, profile in case.profiles.items()
        if "opt" not in impossible
    }
    # With no opt, nothing is left to build for, and the runtime's own word must do.
    tested = bool(possible) or not d.runtime.backend.messages.blames_profile(d.failure.message)
    if tested and d.judge.observe(case.replace(profiles=possible), replace(d.options, until=d.failure.stage)).failures:
        return None
    shapes = Shapes({name: array.shape for name, array in corners[impossible[0]].items()}, {})
    rejects = RejectsProfile(str(run.runtime.portable), impossible[0], tested)
    return d.answer(Reason.BAD_PROFILE, rejects, shapes, step=StepName.MODEL)


def _largest_size(case: Case, trials: InputTrials, smaller: Mapping[str, int]) -> LargestSize | None:
    """By bisection, for a named dimension that is too long, such as a sequence beyond its table of positions."""

    def rejects(symbol: str, size: int) -> bool:
        dims = {name: dims_of(case.inputs[name].type) or [] for name in case.tensor_feeds}
        cut = {name: tuple(slice(size if dim == symbol else None) for dim in dims[name]) for name in dims}
        return not trials.takes({name: np.asarray(case.feeds[name].array()[cut[name]]) for name in cut})

    for symbol, given in case.symbols.items() if case.size.bytes <= _MOST_BISECTED_BYTES else ():
        if (low := smaller.get(symbol, given)) < given and not rejects(symbol, low):
            return LargestSize(
                symbol, bisect.bisect_left(range(given), True, low + 1, key=partial(rejects, symbol)) - 1
            )
    return None


def outside_the_domain(d: Diagnosis) -> Answer | None:
    """NaN that is the model's true result for these inputs, as for the root of a negative number."""
    wide = references.first_in_time(d.runner.executor, d.runner.references, widened(d.case, d.runner.store))
    if wide is None or wide.finite:
        return None
    trials = InputTrials(d.runner, wide.runtime, d.case, d.timeout)
    shapes = {name: feed.shape for name, feed in d.case.tensor_feeds.items()}
    if any(trials.takes(trials.generated(recipe, shapes), finite=True) for recipe in (Recipe(), Recipe(values="ones"))):
        return _blame(d, Reason.OUTSIDE_DOMAIN, NotFiniteEither(str(wide.runtime.portable)))
    return None


def _index_out_of_range(d: Diagnosis, names: list[str]) -> IndexOutOfRange | None:
    case = d.case
    reached = case.index.downstream(node for name in names for node in case.index.consumers.get(name, ())).union(names)
    lookups = [node for node in case.index.order if node.op in _LOOKUPS and reached.intersection(node.proto.input[1:])]
    trace = Trace(d.runner, case)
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
            return IndexOutOfRange(name, places[0].tolist(), int(value), label(node), axis, size)
    return None

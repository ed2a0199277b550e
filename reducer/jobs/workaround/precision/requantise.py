"""Quantise the original again with the quantiser's other settings, before any node is kept in fp32."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.tensor import FLOATS, byte_length
from reducer.session.session import Session
from reducer.subjects import registry
from reducer.subjects.pipeline import Pipeline, steps_for
from reducer.subjects.references import ReferenceRuns
from reducer.subjects.runtime import Runtime

_WORTHWHILE = 0.8  # Of the loss that the user's own model has.
_MOST_GROWTH = 1.1
_LEAST_WEIGHT = 64  # Elements. What is smaller is a scale, a zero point or a shape.


def requantised(
    session: Session, samples: Sequence[Case], loss: Callable[[Case], float], enough: float
) -> tuple[str, Case] | None:
    """The best new conversion, with the call that made it. The first whose `loss` is down to `enough` is taken.

    A quantiser that calibrates does so on the `samples`.
    """
    converted = samples[0].replace(original=None)
    best, least = None, _WORTHWHILE * loss(converted)
    for tool, case in _conversions(session, samples):
        if case.model_bytes <= _MOST_GROWTH * converted.model_bytes + 4096 and (found := loss(case)) < least:
            best, least = (tool.backend.option_code(tool.options)[0], case), found
        if least <= enough or session.settings.out_of_time:
            break
    return best


def _conversions(session: Session, samples: Sequence[Case]) -> Iterator[tuple[Runtime, Case]]:
    executor, runs = session.executor, ReferenceRuns(session.executor)
    first, *others = [sample.original for sample in samples if sample.original]
    for name, backend in registry.backends().items():
        for tool in (Runtime(name, options) for options in backend.other_conversions(samples[0], len(samples))):
            if not (tool.installed and executor.works(tool.launch)):
                break
            session.progress.begin(f"quantising the original with {tool.shown}")
            steps, trusted = steps_for(tool), session.runtimes.trusted
            pipeline = Pipeline(executor=executor, runtime=tool, references=trusted, reference_runs=runs, steps=steps)
            if made := pipeline.output_of(first.after(others).replace(options=tool.options)):
                yield tool, made


def quantised_share(case: Case) -> float:
    """The share of the weights' elements that are held in 8 bits or fewer."""
    weights = [slot.tensor for slot in Draft(case).slots() if slot.name not in case.feeds]
    sizes = [(math.prod(each.shape), each.dtype) for each in weights if math.prod(each.shape) >= _LEAST_WEIGHT]
    sizes = sizes or [(math.prod(each.shape), each.dtype) for each in weights if len(each.shape) > 1]
    narrow = sum(size for size, dtype in sizes if byte_length(dtype, ()) == 1)
    return narrow / (
        narrow + sum(size for size, dtype in sizes if dtype in FLOATS and byte_length(dtype, ()) != 1) or 1
    )

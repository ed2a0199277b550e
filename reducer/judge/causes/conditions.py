"""Failures that lie in how a model is run, and not in what one run of it computes."""

from __future__ import annotations

from reducer.base.failure import Kind
from reducer.graph.types import dims_of, value_info
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.judge.evidence import Answer, Measured, NeedsEarlierRuns, Reason
from reducer.judge.undefined import random_nodes


def price(d: Diagnosis) -> Answer | None:
    """For too much time or memory, and for nodes that are left to the CPU."""
    failure, reference, options = d.failure, d.judge.subject.reference, d.case.options
    if failure.kind is Kind.FALLBACK:
        return d.answer(Reason.NEEDS_FIXED_SIZES if _needs_fixed_sizes(d) else Reason.LEAVES_TO_CPU, what=failure.code)
    if not (failure.cost and reference):
        return None
    what, measured = "time" if failure.kind is Kind.SLOW else "memory", Measured(failure.message)
    if reference.name != d.runtime.name:
        return d.answer(Reason.RUNTIMES_DIFFER_IN_COST, measured, what=what)
    chosen = [key for key, value in options.items() if reference.options.get(key) != value]
    if chosen and d.observe(d.case.replace(options={k: v for k, v in options.items() if k not in chosen})).passed:
        return d.answer(Reason.SETTING_COSTS, measured, what=", ".join(chosen))
    return d.answer(Reason.COSTS_MORE, measured, what=what)


def _needs_fixed_sizes(d: Diagnosis) -> bool:
    """Whether the operator leaves the CPU once the inputs are declared with the sizes that they are fed."""
    feeds = d.case.tensor_feeds
    if all(dims_of(d.case.inputs[name].type) == list(feed.shape) for name, feed in feeds.items()):
        return False
    fixed = {name: value_info(name, feed.dtype, feed.shape) for name, feed in feeds.items()}
    seen = d.observe(d.case.replace(inputs={**d.case.inputs, **fixed}))
    return not seen.obstacle and all(
        each.kind is Kind.FALLBACK and each.code != d.failure.code for each in seen.failures
    )


def earlier_runs(d: Diagnosis) -> Answer | None:
    """No run may depend on those before it, so the runtime is its own witness."""
    if d.case.earlier and random_nodes(d.case):
        return d.answer(Reason.RANDOM)
    if d.case.earlier and d.observe(d.case.replace(earlier=())).passed:
        return d.answer(Reason.CARRIES_STATE, NeedsEarlierRuns(len(d.case.earlier)))
    return None

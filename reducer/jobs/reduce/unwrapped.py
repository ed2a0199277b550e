"""The maintainers of a runtime want its failure shown without the one that wraps it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.base.failure import ONLY_WHEN_ASKED, Failure
from reducer.graph.case import Case
from reducer.judge.judge import Judge
from reducer.oracle.signature import Signature
from reducer.subjects.runs import RunOptions


@dataclass(frozen=True)
class Inner:
    """The wrapped runtime, where it fails in the same way by itself."""

    judge: Judge
    case: Case
    failure: Failure


def try_unwrapped(
    judge: Judge, case: Case, signature: Signature, timeout: float
) -> tuple[dict[str, str], Inner | None]:
    """The first is what the report says of it, by its name."""
    subject = judge.subject
    wrapper = subject.runtime
    if signature.failure.kind in ONLY_WHEN_ASKED or not (wrapper and (names := wrapper.backend.underlying())):
        return {}, None
    if not (found := subject.unwrapped(case)):
        return {names[0]: "not tried, because it is not installed"}, None
    (inner, case), product = found, wrapper.backend.product
    assert inner.runtime
    judge = replace(judge, subject=inner)
    seen, name = judge.observe(case, RunOptions(timeout)), inner.runtime.name
    if not seen.failures:
        return {name: seen.inconclusive or seen.invalid or f"passes, so the failure needs {product}"}, None
    same = next((failure for failure in seen.failures if signature.reads_like(failure, case)), None)
    how = Signature.of(same or seen.failures[0], case, inner.messages).brief
    said = f"fails without {product} too{'' if same else ', but in another way'} ({how})"
    return {name: said}, Inner(judge, case, same) if same else None

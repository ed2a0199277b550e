"""What else there is to say about a verified result."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducer.graph.case import Case
from reducer.graph.tensor import Tensor
from reducer.oracle import compare, rounding
from reducer.oracle.messages import failure_of
from reducer.oracle.runs import Run, explain, run_case
from reducer.oracle.runtime_probe import RuntimeProbe
from reducer.oracle.signature import Filter, Signature
from reducer.oracle.trace import Tracer
from reducer.oracle.verdict import Difference, Failure, RunOptions
from reducer.sandbox.spec import Spec

_BINS = 100
_WORST = 6
_MOST_ELEMENTS = 1 << 24


def gather(probe: RuntimeProbe, tracer: Tracer, case: Case, failure: Failure, timeout: float) -> dict[str, Any]:
    """Fields of the report."""
    question, executor = RunOptions(timeout), tracer.executor
    found: dict[str, Any] = {"elsewhere": {}}
    if failure.stage == "run" and failure.kind != "hang":
        run = run_case(executor, probe.runtime.with_options(case.options), case, question)
        found["on_cpu"] = run.reply.result.get("on_cpu", [])
        expected, difference = probe.expected(case, question), failure.difference
        if difference and expected and all(difference.output in r.outputs for r in (run, expected)):
            found["differences"] = _locate(
                run.outputs[difference.output], expected.outputs[difference.output], difference
            )
    if failure.difference and failure.code == "values":
        evidence = rounding.weigh(probe, tracer, case, failure.difference, question, thorough=True)
        shares = {"response": evidence.response, "float64": evidence.float64}
        found["rounding"] = {"verdict": evidence.verdict, "evidence": str(evidence), **shares}
    brief = RunOptions(min(timeout, tracer.timeout))
    if not failure.difference:
        for spec in filter(executor.works, _references(probe, tracer)):
            run = run_case(executor, spec, case, brief)
            found["elsewhere"][str(spec.portable)] = _outcome(run, case)
            if run.executed:
                break
    elif probe.reference:
        found["elsewhere"][str(probe.reference.portable)] = "runs, and gives the expected outputs"
    if probe.runtime.name == "ort-trt":
        found["elsewhere"] |= _on_plain_tensorrt(probe, tracer, case, question)
    return found


def _references(probe: RuntimeProbe, tracer: Tracer) -> list[Spec]:
    return [spec for spec in probe.references or tracer.references if spec != probe.runtime]


def _outcome(run: Run, case: Case) -> str:
    if run.executed:
        return "passes"
    if "not_run" in run.reply.result:
        return "builds"
    if run.reply.status in ("error", "crash"):
        return f"fails too ({Signature.of(failure_of(run.reply), case, Filter())})"
    return explain(run.reply)


def _on_plain_tensorrt(probe: RuntimeProbe, tracer: Tracer, case: Case, question: RunOptions) -> dict[str, str]:
    """TensorRT's maintainers want a failure shown without ONNX Runtime."""
    for name in ("trt", "trt-rtx"):
        spec = probe.runtime.with_options(case.options).translated(name)
        if tracer.executor.works(spec):
            plain = RuntimeProbe(tracer.executor, spec, list(probe.references), probe.tolerance)
            seen = plain.observe(case.replace(options=spec.options), question)
            if seen.failures:
                return {name: f"fails without ONNX Runtime too ({Signature.of(seen.failures[0], case, Filter())})"}
            return {name: seen.doubt or seen.invalid or "passes, so the failure needs ONNX Runtime"}
    return {"trt": "not tried, because the tensorrt package is not installed"}


def _locate(actual: Tensor, expected: Tensor, difference: Difference) -> dict[str, Any] | None:
    a, b = actual.mapped().ravel()[:_MOST_ELEMENTS], expected.mapped().ravel()[:_MOST_ELEMENTS]
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype) or not a.size:
        return None
    gap, allowed = compare.errors(a, b, expected.dtype, difference.atol, difference.rtol)
    if not difference.severity:  # NaN or Inf.
        gap = (~np.isfinite(a.astype(np.float64)) & np.isfinite(b.astype(np.float64))).astype(np.float64)
    wrong = gap > allowed
    worst = [at for at in np.argsort(-np.where(wrong, gap, 0), kind="stable")[:_WORST] if wrong[at]]
    return {
        "strip": [
            round(float(part.mean()), 3) or float(part.any()) / 1000
            for part in np.array_split(wrong, min(_BINS, a.size))
        ],
        "worst": [
            {
                "index": [int(n) for n in np.unravel_index(at, actual.shape)],
                "actual": str(a[at]),
                "expected": str(b[at]),
            }
            for at in worst
        ],
    }

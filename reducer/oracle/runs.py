"""Run one case on one runtime, and keep its outputs on disk."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import TensorProto

from reducer.graph.case import Case
from reducer.graph.profile import full_profiles
from reducer.graph.store import Store
from reducer.graph.tensor import Span, Tensor
from reducer.graph.types import element_type
from reducer.oracle.verdict import RunOptions
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.spec import Spec
from reducer.sandbox.worker import Reply


@dataclass(eq=False)
class Run:
    """The outputs' file lives as long as this object, unless a store has taken it over."""

    reply: Reply
    outputs: dict[str, Tensor] = field(default_factory=dict)

    @property
    def executed(self) -> bool:
        return "outputs" in self.reply.result


def run_case(executor: Executor, spec: Spec, case: Case, question: RunOptions, store: Store | None = None) -> Run:
    request = {
        "until": question.until,
        "runs": question.runs,
        "feeds": {name: feed.message() for name, feed in case.feeds.items()},
        "profile": profile_request(case, spec),
        "types": {name: element_type(value.type) for name, value in case.outputs.items()},
    }
    weight = case.weight + case.feed_bytes
    job = Job(spec, request, case.wire, weight, question.timeout, question.fresh, question.cancel)
    with executor.run(job) as (reply, file):
        run = Run(reply)
        if run.executed:
            if store:
                path = store.adopt(file, reply.result["digest"])
            else:
                path = file.replace(file.with_suffix(".kept"))
                weakref.finalize(run, path.unlink, missing_ok=True)
            run.outputs = {name: _tensor(value, path) for name, value in reply.result["outputs"].items()}
    return run


def profile_request(case: Case, spec: Spec) -> dict[str, Any]:
    """Without a profile ONNX Runtime builds for the shapes that it meets, which is how its users run it."""
    static = "static" in spec.settings
    return dict(full_profiles(case, static)) if spec.backend == "trt" or case.profiles or static else {}


def _tensor(value: dict[str, Any], path: Path) -> Tensor:
    if "strings" in value:
        strings = [text.encode() for text in value["strings"]]
        return Tensor(TensorProto(data_type=TensorProto.STRING, dims=value["shape"], string_data=strings))
    return Tensor.at(value["dtype"], tuple(value["shape"]), Span(str(path), value["offset"], value["length"]))


def explain(reply: Reply) -> str:
    """One line on why a run gave no outputs."""
    if reply.status == "memory":
        return "it ran out of memory"
    if reply.status == "timeout":
        return f"it did not finish in {reply.seconds:.0f} s"
    reason = reply.result.get("not_run") or reply.message or reply.code
    return " ".join(reason.split())[:300]

"""Turn cases, failures and this machine into the fields of a report."""

from __future__ import annotations

import contextlib
import json
import os
import platform
from dataclasses import asdict

import msgspec

from reducer.base.failure import Failure
from reducer.bundle.report import FailureRecord, ReducedSize, Size
from reducer.graph.case import Case
from reducer.graph.node import walk
from reducer.oracle.signature import Signature
from reducer.sandbox.system import processor
from reducer.subjects.messages import MessageReader
from reducer.subjects.runtime import Runtime


def size(case: Case) -> Size:
    return Size(nodes=case.size.nodes, model_bytes=case.model_bytes, input_bytes=case.feed_bytes)


def reduced_size(case: Case) -> ReducedSize:
    return {**size(case), "ops": [inner.op_type for node in case.nodes for inner in walk(node.proto)]}


def machine(runtime: Runtime | None) -> dict[str, str]:
    system = platform.platform(terse=True)
    with contextlib.suppress(OSError, KeyError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    contained = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
    container = (runtime and runtime.backend.container()) or ("yes" if contained else "none detected")
    found = {"system": platform.system(), "machine": platform.machine(), "os": system, "container": container}
    return {**found, "cpu": processor()}


def plain_failure(found: Failure) -> FailureRecord:
    """For one that no runtime has worded."""
    return failure(Signature(found, frozenset(), frozenset(), MessageReader()))


def failure(signature: Signature) -> FailureRecord:
    fields = json.loads(json.dumps(asdict(signature.failure)))
    return msgspec.convert({"signature": str(signature), **fields}, FailureRecord)

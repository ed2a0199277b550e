"""`report.json`: what failed, where and how, in a form that later releases can replay."""

from __future__ import annotations

import contextlib
import json
import os
import platform
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from reducer.base.errors import ReducerError
from reducer.bundle.files import Report as Report
from reducer.bundle.workspace import TOOL
from reducer.graph.case import Case
from reducer.graph.node import walk
from reducer.oracle.signature import Signature

FORMAT = 1


def describe_size(case: Case) -> Report:
    return {"nodes": case.size.nodes, "model_bytes": case.model_bytes, "input_bytes": case.feed_bytes}


def describe_machine() -> dict[str, str]:
    system = platform.system()
    with contextlib.suppress(OSError, KeyError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    contained = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
    image = os.environ.get("NVIDIA_TENSORRT_VERSION") or os.environ.get("NVIDIA_PYTORCH_VERSION")
    container = f"NVIDIA {image}" if image else "yes" if contained else "none detected"
    return {"system": platform.system(), "machine": platform.machine(), "os": system, "container": container}


def describe_ops(case: Case) -> list[str]:
    return [inner.op_type for node in case.nodes for inner in walk(node.proto)]


def describe_failure(signature: Signature) -> Report:
    return {"signature": str(signature), **asdict(signature.failure)}


def describe_profile(case: Case) -> Mapping[str, Any]:
    return {name: profile._asdict() for name, profile in case.profiles.items()}


def parse_report(data: bytes, where: str) -> Report:
    try:
        report = json.loads(data)
        ours, version = report["tool"] == TOOL, int(report["format"])
    except (ValueError, LookupError, TypeError):
        ours, version = False, 0
    if not ours:
        raise ReducerError(f"{where} is not a report that onnx-reduce wrote")
    if version > FORMAT:
        raise ReducerError(f"{where} has format {version}, and this release reads up to {FORMAT}; upgrade onnx-reducer")
    return dict(report)

"""Sentences about a report, shared by the terminal, the issue and the web page."""

from __future__ import annotations

import re
from collections import Counter

from reducer.base.units import format_bytes, plural
from reducer.bundle.files import Report

_PRODUCTS = {"trt": "TensorRT", "trt-rtx": "TensorRT-RTX", "reference": "onnx.reference", "ort-cpu": "ONNX Runtime"}


def runtime_name(report: Report) -> str:
    return str(report["runtime"] or "").partition(":")[0]


def product(report: Report) -> str:
    name = runtime_name(report)
    provider = report["environment"].get("provider", "").removesuffix("ExecutionProvider")
    return _PRODUCTS.get(name) or (f"ONNX Runtime ({provider})" if name else "")


def version(report: Report) -> str:
    found = report["environment"]
    return str(next((found[key] for key in ("onnxruntime", "tensorrt", "tensorrt_rtx", "onnx") if key in found), ""))


def title(report: Report) -> str:
    failure, counts = report["failure"], Counter(report["reduced"]["ops"])
    ops = ", ".join([*counts][:5]) + (" and others" if len(counts) > 5 else "")
    gist = re.sub(r"^\w+ at \w+: |Error Code \S+:? ?", "", failure["signature"])
    gist = gist if len(gist) <= 80 else gist[:80].rpartition(" ")[0] + " ..."
    what = {
        "mismatch": f"wrong {'result' if failure['code'] == 'values' else failure['code']} from {ops}",
        "nan": f"NaN or Inf from {ops}",
        "crash": f"{failure['code']} at {failure['stage']} on {ops}",
        "hang": f"hang at {failure['stage']} on {ops}",
        "error": f"{failure['stage']} error on {ops}: {gist}",
        "check": f"A check fails on {ops}",
    }[failure["kind"]]
    return f"{product(report)} {version(report)}: {what}" if report["runtime"] else what


def expected(report: Report) -> str:
    kind = report["failure"]["kind"]
    if kind in ("mismatch", "nan") and report["against"]:
        return f"The same outputs as on {report['against']}."
    return {"nan": "Finite outputs.", "check": "The check passes."}.get(kind, "The model loads, builds and runs.")


def actual(report: Report) -> str:
    failure = report["failure"]
    if failure["kind"] == "hang":
        return f"No answer in {report['timeout']:.0f} s."
    if failure["kind"] == "crash":
        return "\n".join(
            filter(None, [f"{failure['code']} at {failure['stage']}", failure["message"], *failure["frames"]])
        )
    return str(failure["signature"] if failure["kind"] == "check" else failure["message"] or failure["signature"])


def facts(report: Report) -> list[tuple[str, str]]:
    """What else was measured on the result."""
    found = []
    if rounding := report.get("rounding"):
        advice = " This is probably no bug of the runtime." if rounding["verdict"] == "amplified rounding" else ""
        found.append(("Verdict", f"{rounding['verdict']}: {rounding['evidence']}.{advice}"))
    found += [(f"On {runtime}", outcome) for runtime, outcome in report.get("elsewhere", {}).items()]
    if report.get("on_cpu"):
        found.append(("Fell back to the CPU", ", ".join(report["on_cpu"])))
    if (rate := report["rate"]) and rate["failed"] < rate["runs"]:
        found.append(("Flaky", f"it failed in {rate['failed']} of {rate['runs']} runs"))
    return found


def remaining(report: Report) -> str:
    """What of the user's is in the zip."""
    left, parts = report["privacy"], []
    if left["values"]:
        listed = (f"{v['name']} ({v['elements']:,} of {plural(v['of'], 'element')})" for v in left["values"])
        parts.append(f"Original values remain in {', '.join(listed)}.")
    else:
        parts.append("No original weights or input values remain.")
    if report["keep_names"]:
        parts.append("Names and metadata were kept, as asked.")
    elif left["names"] or left["metadata"]:
        parts.append(f"The failure needs these names and metadata: {', '.join(left['names'] + left['metadata'])}.")
    else:
        parts.append("No original names or metadata remain.")
    if left["operators"]:
        parts.append(f"Custom operators keep their names: {', '.join(left['operators'])}.")
    return " ".join(parts)


def size(counts: Report) -> str:
    return f"{plural(counts['nodes'], 'node')} ({format_bytes(counts['model_bytes'] + counts['input_bytes'])})"


def environment(report: Report) -> list[tuple[str, str]]:
    """The fields of the runtime's issue tracker."""
    found, name = report["environment"], runtime_name(report)
    hardware = [
        (label, found.get(key, "none"))
        for label, key in (("GPU", "gpu"), ("NVIDIA driver", "driver"), ("CUDA", "cuda"), ("cuDNN", "cudnn"))
    ]
    system = [("OS version", found.get("os", "")), ("Python", found.get("python", ""))]
    if name.startswith("trt"):
        container = ("Container", found.get("container", "unknown"))
        tried = ("Latest release tried", report.get("versions", {}).get("latest", "no"))
        return [(f"{product(report)} version", version(report)), *hardware, *system, container, tried]
    if not name.startswith("ort"):
        return [("Platform", found["system"]), *system, *([("onnx", version(report))] if name else [])]
    return [
        ("Platform", found["system"]),
        *system,
        ("ONNX Runtime installation", found.get("installation", "unknown")),
        ("ONNX Runtime version", version(report)),
        ("ONNX Runtime API", "Python"),
        ("Architecture", {"x86_64": "X64", "aarch64": "ARM64"}.get(found["machine"], found["machine"])),
        ("Execution provider", found.get("provider", "")),
        *(hardware if "gpu" in found else []),
    ]


def tables(report: Report) -> list[tuple[str, str, list[str], list[list[str]]]]:
    """What `explain` and `versions` have added: a heading, a summary, column names and rows."""
    found = []
    if versions := report.get("versions"):
        rows = [[row["version"], row["outcome"]] for row in versions["rows"]]
        found.append(("Releases", versions["summary"], ["Release", "Outcome"], rows))
    if explanation := report.get("explanation"):
        rows = [[row["factor"], row["change"], row["outcome"]] for row in explanation["rows"]]
        found.append(("What triggers it", explanation["summary"], ["Factor", "Change", "Outcome"], rows))
    return found

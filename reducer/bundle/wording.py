"""Sentences about a report, shared by the terminal, the issue and the web page."""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections import Counter
from typing import NamedTuple

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind, Stage, Wrong
from reducer.base.units import format_bytes, plural
from reducer.bundle.report import INNER_SCRIPT, Report, Size
from reducer.judge.evidence import CauseKind
from reducer.oracle.evidence import FAILS_TOO
from reducer.oracle.outcomes import Result
from reducer.subjects import registry
from reducer.subjects.backend import Backend, system_fields
from reducer.subjects.messages import MessageReader
from reducer.subjects.runtime import Runtime

_GIST_CHARACTERS = 140
_ADDRESS = re.compile(r"(?: at| @)? ?\(?\b0x[0-9a-fA-F]{9,}\)?")
_STAGES = {Stage.PARSE: "parsing", Stage.BUILD: "building", Stage.RUN: "running", Stage.TRANSFORM: "transforming"}


class Table(NamedTuple):
    heading: str
    summary: str
    head: list[str]
    rows: list[list[str]]
    unchanged: list[list[str]]  # The rows of variants that fail in the same way.


def backend_of(report: Report) -> Backend | None:
    """None for the user's own check, and for a runtime whose backend is not installed here."""
    return registry.backends().get((report["runtime"] or "").partition(":")[0])


def addressee(report: Report) -> Backend | None:
    """Whose maintainers the issue is for."""
    return registry.backends().get(report["inner"]) if "inner" in report else backend_of(report)


def release(report: Report) -> str:
    backend = backend_of(report)
    return backend.release(report["environment"]) if backend else ""


def title(report: Report) -> str:
    failure, counts = report["failure"], Counter(report["reduced"]["ops"])
    ops = ", ".join([*counts][:5]) + (" and others" if len(counts) > 5 else "")
    backend = addressee(report)
    cause = (backend.messages if backend else MessageReader()).cause(failure["message"]) or failure["code"]
    gist = textwrap.shorten(_ADDRESS.sub("", cause), _GIST_CHARACTERS, placeholder=" ...")
    doing = f"{_STAGES.get(failure['stage'], 'validating')} {ops}"
    what = {
        Kind.MISMATCH: f"wrong {'result' if failure['code'] == Wrong.VALUES else failure['code']} from {ops}",
        Kind.NAN: f"NaN or Inf from {ops}",
        Kind.CRASH: f"{failure['code']} when {doing}",
        Kind.HANG: f"hang when {doing}",
        Kind.ERROR: f"error when {doing}: {gist}",
        Kind.SLOW: f"slow run of {ops}",
        Kind.MEMORY: f"high peak memory on {ops}",
        Kind.FALLBACK: f"{failure['code']} is left to the CPU",
        Kind.CHECK: f"A check fails on {ops}",
    }[failure["kind"]]
    if "transform" in report and failure["kind"] is Kind.ERROR:
        verb = {Stage.TRANSFORM: "error on", Stage.VALIDATE: "invalid output from"}.get(failure["stage"])
        what = f"{verb or 'output that does not run from'} {ops}: {gist}"
    if blames_converter(report):
        return f"The converted model differs from its original: {what}"
    product = backend and f"{backend.title(report['environment'])} {backend.release(report['environment'])}".strip()
    if "cause" in report and report["cause"]["kind"] is CauseKind.UNSUPPORTED:
        what = f"feature request: support this use of {ops}"
    return f"{product}: {what}" if product else what


def tested(report: Report) -> str:
    name, colon, settings = (report["runtime"] or "").partition(":")
    return f"{Runtime(name).label}{colon}{settings}"


def blames_converter(report: Report) -> bool:
    return "pair" in report and report["pair"]["converter_at_fault"]


def not_for_upstream(report: Report) -> bool:
    return "cause" in report and report["cause"]["kind"] not in (
        CauseKind.BUG,
        CauseKind.UNKNOWN,
        CauseKind.UNSUPPORTED,
    )


def tracker(report: Report) -> str:
    """Where to send it. Empty if it is not to be sent, or if no address is known."""
    backend = addressee(report)
    return backend.tracker if backend and not (not_for_upstream(report) or blames_converter(report)) else ""


def _may_be_the_models_fault(report: Report) -> bool:
    """A crash is the runtime's fault even then."""
    unknown = "cause" in report and report["cause"]["kind"] is CauseKind.UNKNOWN
    outcomes = report.get("elsewhere", {}).values()
    rejected = bool(outcomes) and all(outcome.startswith(FAILS_TOO) for outcome in outcomes)
    return unknown and rejected and report["failure"]["kind"] is Kind.ERROR and "transform" not in report


def sending(report: Report) -> str:
    feature = "cause" in report and report["cause"]["kind"] is CauseKind.UNSUPPORTED
    if blames_converter(report):
        return "To file it with the converter"
    if _may_be_the_models_fault(report):
        return "Nothing else runs it, so look at these nodes first. If they are right, to file it"
    return "To request the feature" if feature else "To file it"


def expected(report: Report) -> str:
    kind = report["failure"]["kind"]
    if "transform" in report:
        same = f" that gives the same outputs on {report['against']}" if report["against"] else ""
        return f"A valid model{same}."
    if cost := report["failure"].get("cost"):
        what = "time" if kind is Kind.SLOW else "peak memory"
        return f"At most {cost['ratio']:g} times the {what} of {cost['release'] or report['against']}."
    if kind is Kind.FALLBACK:
        return f"The provider runs {report['failure']['code']} itself."
    if report["failure"]["code"] == Wrong.DECLARATION:
        return "Outputs of the shapes that the model declares."
    if kind in (Kind.MISMATCH, Kind.NAN) and report["against"]:
        return f"The same outputs as {'original.onnx gives ' * ('pair' in report)}on {report['against']}."
    return {Kind.NAN: "Finite outputs.", Kind.CHECK: "The check passes."}.get(kind, "The model loads, builds and runs.")


def actual(report: Report) -> str:
    failure = report["failure"]
    if failure["kind"] == Kind.HANG:
        return f"No answer in {report['timeout']:.0f} s."
    if failure["kind"] == Kind.CRASH:
        return "\n".join(
            filter(None, [f"{failure['code']} at {failure['stage']}", failure["message"], *failure["frames"]])
        )
    return str(failure["signature"] if failure["kind"] is Kind.CHECK else failure["message"] or failure["signature"])


def facts(report: Report, with_references: bool = True) -> list[tuple[str, str]]:
    """What else was measured on the result."""
    found = []
    if (rounding := report.get("rounding")) and "cause" not in report:
        found.append(("Verdict", f"{rounding['verdict']}: {rounding['evidence']}."))
    if count := report.get("earlier_runs"):
        found.append(
            ("Needs", f"{plural(count, 'earlier run')} of the same loaded model, on the inputs in earlier.npz")
        )
    if with_references:
        found += [(f"On {runtime}", outcome) for runtime, outcome in report.get("elsewhere", {}).items()]
    if "inner" in report and (inner := addressee(report)):
        found.append((f"With {inner.product} alone", f"python {INNER_SCRIPT}"))
    if report.get("on_cpu"):
        found.append(("Fell back to the CPU", ", ".join(report["on_cpu"])))
    if (rate := report["rate"]) and rate["failed"] < rate["runs"]:
        found.append(("Flaky", f"it failed in {rate['failed']} of {rate['runs']} runs"))
    return found


def finding(report: Report) -> str:
    """The cause, and the evidence that the issue does not give elsewhere."""
    cause, message = report["cause"], report["failure"]["message"]
    return " ".join([cause["summary"], *(line for line in cause["evidence"] if not (message and message in line))])


def further_facts(report: Report) -> list[tuple[str, str]]:
    """Those about runtimes that neither the evidence nor the expected result has named."""
    said = finding(report) + expected(report) if "cause" in report else ""
    named = {
        f"On {name}"
        for name, outcome in report.get("elsewhere", {}).items()
        if name in said and FAILS_TOO not in outcome
    }
    return [fact for fact in facts(report) if fact[0] not in named]


def log(report: Report) -> str:
    """Empty if it only repeats the message."""
    text, message = report["failure"]["log"].strip(), report["failure"]["message"].strip()
    return "" if message and message in text and len(text.splitlines()) <= len(message.splitlines()) else text


def for_outsiders(text: str, report: Report, *more: str) -> str:
    """A maintainer does not know our names for runtimes, so each is spelled out."""
    specs = filter(None, [report["runtime"], report["against"], *report.get("elsewhere", {}), *more])
    for spec in sorted(set(specs), key=len, reverse=True):
        backend = registry.backends().get(spec.partition(":")[0])
        if backend and not backend.is_evaluator:
            with contextlib.suppress(ReducerError):  # A later release may lack a setting of this report's.
                spoken = backend.spoken(Runtime.parse(spec, portable=True).settings)
                text = (
                    re.sub(rf"(?<![\w'/-]){re.escape(spec)}(?![\w=-]|:\w)", spoken.replace("\\", r"\\"), text)
                    if spoken
                    else text
                )
    return re.sub(r"\b(On|on) reference\b", r"\1 onnx's reference evaluator", text)


def remaining(report: Report) -> str:
    """What of the user's is in the zip."""
    left, parts = report["privacy"], []
    if found := left.get("found"):
        parts.append(f"A search of the files found these of yours: {', '.join(found)}.")
    if left["values"]:
        listed = (f"{v['name']} ({v['elements']:,} of {plural(v['of'], 'element')})" for v in left["values"])
        parts.append(f"Original values remain in {', '.join(listed)}.")
    elif not found:
        parts.append("No original weights or input values remain.")
    if report["keep_names"]:
        parts.append("Names and metadata were kept, as asked.")
    elif left["names"] or left["metadata"]:
        parts.append(f"The failure needs these names and metadata: {', '.join(left['names'] + left['metadata'])}.")
    elif not found:
        parts.append("No original names or metadata remain.")
    if (backend := backend_of(report)) and backend.runs_own_code and report["failure"]["message"]:
        parts.append("Your own code's error is quoted with its paths and names masked; read its other words.")
    if left["operators"]:
        parts.append(f"Custom operators keep their names: {', '.join(left['operators'])}.")
    return " ".join(parts)


def size(counts: Size) -> str:
    return f"{plural(counts['nodes'], 'node')} ({format_bytes(counts['model_bytes'] + counts['input_bytes'])})"


def environment(report: Report) -> list[tuple[str, str]]:
    """The fields of the runtime's issue tracker."""
    found, backend = report["environment"], backend_of(report)
    if backend is None:
        return [("Platform", found.get("system", "")), *system_fields(found)]
    fields = backend.tracker_fields(found, report["versions"]["latest"] if "versions" in report else "")
    matters = report["failure"]["kind"] not in (Kind.ERROR, Kind.FALLBACK) and not (backend.on_gpu or backend.rewrites)
    return list(({**dict(fields), "Processor": found["cpu"]} if matters and "cpu" in found else dict(fields)).items())


def tables(report: Report) -> list[Table]:
    """What `explain` and `versions` have added."""
    found: list[Table] = []
    if versions := report.get("versions"):
        rows = [[row["version"], row["outcome"]] for row in versions["rows"]]
        found.append(Table("Releases", versions["summary"], ["Release", "Outcome"], rows, []))
    if explanation := report.get("explanation"):
        rows = [[row["factor"], row["change"], row["outcome"]] for row in explanation["rows"]]
        changed, same = ([row for row in rows if (row[2] == Result.SAME.value) is is_same] for is_same in (False, True))
        head = ["Factor", "Change", "Outcome"]
        found.append(Table("What triggers it", explanation["summary"], head, _merged(changed, report), same))
    return found


def _merged(rows: list[list[str]], report: Report) -> list[list[str]]:
    """The changes that pass come first. Those that give one and the same other failure share a row."""
    others: dict[str, list[list[str]]] = {}
    for row in (row for row in rows if row[2] != Result.PASSES.value):
        others.setdefault(row[2], []).append(row)
    shared = [
        [", ".join(dict.fromkeys(row[0] for row in group)), "; ".join(row[1] for row in group), outcome]
        for outcome, group in others.items()
    ]
    passing = [row for row in rows if row[2] == Result.PASSES.value]
    return [[factor, for_outsiders(change, report, change), outcome] for factor, change, outcome in passing] + shared

"""`ISSUE.md`. Text from a model or a log enters it only escaped or fenced."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from reducer.bundle import wording
from reducer.bundle.record import Report

_MOST_LOG_CHARACTERS = 6000


def issue_text(report: Report) -> str:
    parts = [f"# {_plain(wording.title(report))}"]
    if report.get("versions", {}).get("upgrade"):
        parts.append(f"**{_plain(report['versions']['summary'])}**")
    how = f" with {report['runtime']}" if ":" in (report["runtime"] or "") else ""
    parts += [
        "## Description",
        _plain(f"This model of {wording.size(report['reduced'])} fails{how}."),
        _fenced(report["graph"]),
        f"**Expected:** {_plain(wording.expected(report))}",
        "**Actual:**",
        _fenced(wording.actual(report)),
        "\n".join(f"- {_plain(label)}: {_plain(text)}" for label, text in wording.facts(report)),
        "## To reproduce",
        "Unpack the attached `repro.zip`. The script exits 1 if it shows the failure, and 0 if the model passes.",
        _fenced("\n".join(report["commands"]), "sh"),
    ]
    if report.get("snippet"):
        parts += ["Or, with no attachment:", _fenced(report["snippet"], "python")]
    for heading, summary, head, rows in wording.tables(report):
        parts += [f"## {heading}", _plain(summary), markdown_table(head, rows)]
    parts += ["## Environment", markdown_table(["Field", "Value"], wording.environment(report))]
    if log := report["failure"]["log"].strip():
        parts += ["## Log", _fenced(log if len(log) < _MOST_LOG_CHARACTERS else log[:_MOST_LOG_CHARACTERS] + "\n[...]")]
    return "\n\n".join(filter(None, parts)) + "\n"


def _plain(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~!$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
    # An invisible comment keeps GitHub from turning text into a mention or a link to an issue.
    return re.sub(r"[@#](?=\w)", r"\g<0><!-- -->", escaped.replace("&", "&amp;").replace("<", "&lt;"))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def markdown_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(map(_plain, row)) + " |" for row in (head, ["---"] * len(head), *rows))

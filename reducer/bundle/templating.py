"""The templates of the issue, the page and the script."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import jinja2

from reducer.base.units import format_bytes, plural
from reducer.bundle.excerpt.source import literal


def render(name: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(name).render(values)


def markdown(text: str) -> str:
    """Text from a model or a log enters Markdown only through this, or fenced."""
    escaped = re.sub(r"[\\`*\[\]|~!$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
    # An invisible comment keeps GitHub from turning text into a mention or a link to an issue.
    return re.sub(r"[@#](?=\w)", r"\g<0><!-- -->", re.sub(r"&(?=#?\w+;)", "&amp;", escaped).replace("<", "&lt;"))


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def markdown_table(rows: Iterable[Sequence[str]], head: Sequence[str]) -> str:
    return "\n".join("| " + " | ".join(map(markdown, row)) + " |" for row in (head, ["---" for _ in head], *rows))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("reducer.bundle"),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {
    "markdown": markdown,
    "fenced": fenced,
    "markdown_table": markdown_table,
    "literal": literal,
    "plural": plural,
    "bytes": format_bytes,
}

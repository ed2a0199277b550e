"""Write repro.html: the worker's own runner, with the model, its inputs and a test for the failure."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from reducer.base.failure import Kind, Wrong
from reducer.graph.save import plain, self_contained
from reducer.graph.tensor import Tensor
from reducer.subjects.roles.filing import Shown

_MOST_BYTES = 16 << 20


def repro_page(
    shown: Shown, release: str, file: str, options: Mapping[str, Any], source: Callable[[str], str]
) -> str | None:
    """None if the repro is too large for one page, or if the failure is a cost."""
    case, failure, difference = shown.case, shown.failure, shown.failure.difference
    if case.size.bytes > _MOST_BYTES or failure.cost or failure.kind is Kind.FALLBACK:
        return None
    test: dict[str, Any] = {"error": shown.fragments}
    if difference:
        expected = shown.expected.get(difference.output)
        test = {"output": difference.output, "atol": difference.atol or 0, "rtol": difference.rtol or 0}
        test |= {"expected": expected and _tensor(expected), "onlyNan": failure.kind is Kind.NAN}
        test |= {"shape": difference.declared} if failure.code == Wrong.DECLARATION else {}
    repro = {
        "model": base64.b64encode(self_contained(case).SerializeToString()).decode(),
        "runs": [{name: _tensor(feed) for name, feed in run.feeds.items()} for run in case.runs],
        "options": options,
        "test": test,
    }
    template = jinja2.Environment(autoescape=True, keep_trailing_newline=True).from_string(source("repro.html.j2"))
    return template.render(repro=repro, release=release, file=file, graph=shown.graph, runner=source("runner.js"))


def _tensor(tensor: Tensor) -> dict[str, Any]:
    array = plain(tensor.array(), tensor.dtype)
    if array.dtype.kind == "U":
        return {"type": "string", "shape": array.shape, "strings": array.ravel().tolist()}
    return {"type": array.dtype.name, "shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}

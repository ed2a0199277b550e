"""Write `repro.py` and the issue's snippet: an excerpt of the driver, in a frame that tests for this failure."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.bundle.excerpt.cutting import Excerpt, excerpt, joined, without_unused_imports
from reducer.bundle.excerpt.folding import Tasks
from reducer.bundle.excerpt.source import literal
from reducer.bundle.inline import rebuilding
from reducer.bundle.templating import render
from reducer.graph.case import Case
from reducer.graph.containers import flatten, nest, owner
from reducer.graph.tensor import Tensor
from reducer.graph.types import is_container
from reducer.judge.metric import Metric
from reducer.sandbox.launch import source_of
from reducer.sandbox.system import status_in
from reducer.sandbox.worker.peak import peak_bytes
from reducer.subjects.messages import HIDDEN, MessageReader
from reducer.subjects.subject import ScriptPlan

_FRAME_IMPORTS = [
    f"import {name}" for name in ("base64", "json", "os", "subprocess", "sys", "tempfile", "time", "traceback")
]
_FRAME_IMPORTS += ["from pathlib import Path"]
_NUMPY = "import numpy as np"
# The calls of the task for which the frame has a function: always, and for some kinds of failure.
_IN_THE_FRAME = {"task.earlier_inputs(": "earlier_inputs("}
_HEARD = {
    Kind.SLOW: {"task.stage(": "stage(", "task.finished()": 'stage("end")'},
    Kind.MEMORY: {"task.stage(": "stage("},
    Kind.FALLBACK: {"task.left_to_cpu(": "on_cpu.extend("},
}


def _without_annotations(source: str) -> str:
    return re.sub(r"(: | -> )(str|int|Any|\w+\[str, Any\])(?=[,):]| =)", "", source).strip()


@dataclass(frozen=True)
class Repro:
    case: Case
    failure: Failure
    plan: ScriptPlan
    messages: MessageReader
    timeout: float
    attempts: int

    @property
    def fragments(self) -> list[str] | None:
        if self.failure.kind is not Kind.ERROR:
            return None
        return self.messages.fragments(HIDDEN.sub("\n", self.failure.message), self.case.names, self.case.ops)

    def script(self) -> str:
        return self._render(
            "repro.py.j2",
            needs=self._needs(),
            variables=self._variables(),
            fragments=self.fragments,
            passed="ran without failing" if self.plan.executes else "built; the engine is not run",
            status=self._status(),
            timeout=f"{round(self.timeout, 1):g}",
            attempts=1 if self.failure.cost else self.attempts,
            sides=self._sides,
            cost=self.failure.cost,
            loading=self.failure.stage is Stage.BUILD,
            timed=self.failure.kind is Kind.SLOW,
        )

    def snippet(self, expected: Mapping[str, Tensor]) -> str | None:
        """None if it would be too long, or would need a file of the user's."""
        files = (
            rebuilding(self.case, expected) if self._excerpt and not (self.plan.libraries or self.plan.rival) else None
        )
        return files and self._render("snippet.py.j2", inline=True, files=files)

    @cached_property
    def _excerpt(self) -> Excerpt | None:
        plan, tool = self.plan, self.plan.rewriting
        cuts = [self._cut(tool.driver, [tool.task], "transform")] if tool else []
        cuts += [self._cut(plan.driver, plan.tasks)] if plan.driver else []
        return reduce(joined, cuts) if cuts else None

    @cached_property
    def _sides(self) -> dict[str, Excerpt]:
        """The two that a script measures."""
        plans = {"tested": self.plan, "reference": self.plan.rival} if self.plan.rival else {}
        return {side: self._cut(plan.driver, plan.tasks) for side, plan in plans.items()}

    def _cut(self, driver: str, tasks: Tasks, entry: str = "run") -> Excerpt:
        source = source_of(driver).read_text(encoding="utf-8")
        for method, function in {**_IN_THE_FRAME, **_HEARD.get(self.failure.kind, {})}.items():
            source = source.replace(method, function)
        cut = excerpt(source, tasks, entry)
        return cut if _NUMPY in cut.head.splitlines() else replace(cut, head=f"{_NUMPY}\n{cut.head}".strip())

    def _render(self, template: str, inline: bool = False, **values: object) -> str:
        """An `inline` script holds its arrays in variables, and not in files."""
        cut = self._excerpt
        text = render(
            template,
            plan=self.plan,
            excerpt=cut,
            imports=sorted(
                {
                    *_FRAME_IMPORTS,
                    *(line for each in (cut, *self._sides.values()) if each for line in each.standard_imports),
                },
                key=lambda line: (line[0] == "f", line),
            ),
            helpers=self._helpers()
            + self._earlier_inputs("earlier_runs" if inline else 'np.load(HERE / "earlier.npz")')
            + "\n\n\non_cpu = []" * (self.failure.kind is Kind.FALLBACK),
            containers=self.case.container_inputs,
            tensors=list(self.case.tensor_feeds),
            call=cut and self._call(0),
            comparison=cut and self._comparison("recorded" if inline else 'np.load(HERE / "expected.npz")'),
            **values,
        )
        return without_unused_imports(text)

    @property
    def _in_container(self) -> bool:
        """Whether the failure shows in an output that is no plain tensor."""
        if not (difference := self.failure.difference):
            return False
        declared = self.case.outputs.get(difference.output)
        return declared is None or is_container(declared.type)

    @property
    def _metric(self) -> Metric | None:
        difference = self.failure.difference
        return Metric.parse(difference.metric) if difference and difference.metric else None

    def _helpers(self) -> str:
        """The functions that the frame needs for containers and for a metric, as we have them."""
        needed: list[Callable[..., object]] = [
            *([nest] if self.case.container_inputs else []),
            *([flatten] if self._in_container else []),
        ]
        needed += [peak_bytes] if self.failure.kind is Kind.MEMORY else []
        needed += [self._metric.measure] if self._metric else []
        sources = [_without_annotations(inspect.getsource(function)) for function in needed]
        sources += [render("transformed.py.j2").strip()] if self.plan.rewriting and self.plan.driver else []
        return "".join(f"\n\n\n{source}" for source in sources)

    def _earlier_inputs(self, arrays: str) -> str:
        case = self.case
        whole = [*case.tensor_feeds, *case.container_inputs] if case.container_inputs else []
        if not case.earlier:
            return ""
        return "\n\n\n" + render("earlier.py.j2", count=len(case.earlier), whole=whole, arrays=arrays).strip()

    def _variables(self) -> list[str]:
        """Those without which the script cannot run. A driver may do without a library."""
        plan, cuts = self.plan, filter(None, [self._excerpt, *self._sides.values()])
        code = "".join(cut.head + cut.body for cut in cuts)
        names = dict.fromkeys([*plan.libraries, *(plan.rival.libraries if plan.rival else ())])
        return [*(name for name in names if f'os.environ["{name}"]' in code), *filter(None, [plan.rival_python])]

    def _needs(self) -> str:
        if not self._excerpt:
            return "the check command"
        packages = dict.fromkeys(
            ["numpy", *(name for cut in (self._excerpt, *self._sides.values()) for name in cut.packages)]
        )
        variables = (
            f"a setting's value in ${name}" if name in self.plan.withheld else f"your own code, named in ${name}"
            for name in self.plan.libraries
        )
        *first, last = [*packages, *variables]
        return f"{', '.join(first)} and {last}" if first else last

    def _call(self, task: int) -> str:
        assert self._excerpt
        if (tool := self.plan.rewriting) and tool.until is Stage.TRANSFORM:
            return "transform(model, inputs)"
        if tool and not self.plan.driver:
            return "onnx.checker.check_model(transform(model, inputs), full_check=True)"
        if tool and not task:
            return f"run(*transformed(model, inputs){self._excerpt.arguments[0]})"
        model = 'str(HERE / "original.onnx")' if task and self.case.original else "model"
        return f"run({model}, inputs{self._excerpt.arguments[task]})"

    def _status(self) -> int | None:
        """How the process ends while the failure is there."""
        failure = self.failure
        if failure.by_signal:
            return -(failure.number or 0)
        ends_by_itself = failure.kind in (Kind.CRASH, Kind.CHECK)
        return status_in(failure.code) if ends_by_itself else None

    def _comparison(self, stored: str) -> str | None:
        """Statements that set `failed`. `stored` is the expression for the recorded outputs."""
        difference = self.failure.difference
        if self.failure.kind is Kind.FALLBACK:
            failed = f"failed = any(node.split()[0] == {literal(self.failure.code)} for node in on_cpu)"
            return "\n".join([self._call(0), 'print("left to the CPU:", on_cpu)', failed])
        if difference is None:
            return None
        name = difference.output
        whole = owner(name, self.case.outputs)

        def pick(outputs: str) -> str:
            if not self._in_container and self.plan.rewriting and self.failure.code == Wrong.SHAPE:
                return f"{outputs}.get({literal(name)}, np.array(None))"
            if not self._in_container:
                return f"{outputs}[{literal(name)}]"
            parts = outputs if outputs == stored else f"flatten({literal(whole)}, {outputs}[{literal(whole)}])"
            return f"{parts}.get({literal(name)}, np.array(None))"

        lines = [f"actual = {pick(self._call(0))}"]
        if self.plan.compares:
            lines.append(f"expected = {pick(stored if self.plan.stores_expected else self._call(1))}")
        lines += [
            f'print("{side}", {side}.dtype, {side}.shape, {side}, sep="\\n")'
            for side in ("actual", "expected")[: len(lines)]
        ]
        return "\n".join([*lines, f"failed = {self._test()}", 'print("FAILS" if failed else "passes")'])

    def _test(self) -> str:
        failure, difference = self.failure, self.failure.difference
        assert difference
        if failure.code == Wrong.DECLARATION:
            return f"actual.shape != {difference.declared}  # The shape that the model declares."
        if not self.plan.compares:
            return "not np.isfinite(actual.astype(float)).all()"
        if failure.kind is Kind.NAN:
            return "(~np.isfinite(actual.astype(float)) & np.isfinite(expected.astype(float))).any()"
        if failure.code == Wrong.SHAPE:  # Their types may differ by design.
            return "actual.shape != expected.shape"
        if not failure.wrong_values:
            return "(actual.shape, actual.dtype) != (expected.shape, expected.dtype)"
        if metric := self._metric:
            arguments = ", ".join(["actual", "expected", *map(str, metric.arguments)])
            return f"actual.shape != expected.shape or {metric.name}({arguments}) < {metric.bar!r}"
        if not (difference.atol or difference.rtol):
            return "not np.array_equal(actual, expected)"
        bounds = f"rtol={difference.rtol:.3g}, atol={difference.atol:.3g}"
        return f"actual.shape != expected.shape or not np.allclose(actual, expected, {bounds}, equal_nan=True)"

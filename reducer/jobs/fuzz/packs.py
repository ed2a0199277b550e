"""Where a build costs seconds, many small graphs share one."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from reducer.base.failure import Kind
from reducer.graph.case import Case
from reducer.graph.names import names_in_model, rename
from reducer.graph.types import static_shape
from reducer.sandbox.executor import CannotDo, Executor
from reducer.sandbox.reply import Status
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.subject import Subject
from reducer.tracing import tools

_MEMBER = re.compile(r"(?<![A-Za-z\d])pack(\d+)_")
_FIRST_SIZE, _LEAST_SIZE, _MOST_SIZE = 24, 2, 128
_AIM = 1 / 3  # Of the timeout.
_FEW, _FOR_THE_FEW = 4, 1 / 4
_ALLOWANCE = 1.5  # Timeouts, for one call with all its splitting.


@dataclass(eq=False)
class _Share(Run):
    whole: Run | None = None  # The outputs' file lives as long as this.


def packed(cases: Sequence[Case]) -> Case:
    """One model that holds them side by side. They must import the same opsets, and have no functions."""
    models = [case.model() for case in cases]
    for at, model in enumerate(models):
        rename(model, {name: f"pack{at}_{name[1]}" for name in names_in_model(model)})
    whole = models[0]
    for model in models[1:]:
        whole.graph.MergeFrom(model.graph)
        whole.ir_version = max(whole.ir_version, model.ir_version)
    whole.graph.name = "graphs"
    return Case.of(whole).replace(
        feeds={f"pack{at}_{name}": feed for at, case in enumerate(cases) for name, feed in case.feeds.items()},
        profiles={f"pack{at}_{name}": each for at, case in enumerate(cases) for name, each in case.profiles.items()},
        options=cases[0].options,
    )


class Packer:
    def __init__(self, subject: Subject, executor: Executor, timeout: float, deadline: float) -> None:
        self.size = _FIRST_SIZE  # It follows the measured time of a build.
        self._spoilers: set[str] = set()  # Operators that have failed a build alone. Each keeps to its own packs.
        self._subject, self._executor, self._timeout, self._deadline = subject, executor, timeout, deadline

    def run(self, cases: Sequence[Case]) -> list[Run | None]:
        """Each case's own run, or None if there was no time for it. A pack that gives no outputs is split."""
        runs: list[Run | None] = [None] * len(cases)
        groups: dict[Hashable, list[int]] = {}
        for at, case in enumerate(cases):
            groups.setdefault((_company(self._executor, case), case.ops & self._spoilers), []).append(at)
        # Each entry is a pack, and the rest of the failing one that it was split from.
        queue: list[tuple[list[int], list[int]]] = [
            (group[start::count], [])
            for group in groups.values()
            for count in [math.ceil(len(group) / self.size)]
            for start in range(count)
        ]
        built: set[int] = set()
        end = min(self._deadline, time.monotonic() + _ALLOWANCE * self._timeout)
        while queue and time.monotonic() < end:
            queue.sort(key=lambda entry: -len(entry[0]))
            members, rest = queue.pop(0)
            if rest and len(members) < _FEW:  # The last steps of a split judge few graphs for their time.
                end = min(end, time.monotonic() + _FOR_THE_FEW * self._timeout)
            doomed = len(members) > 1 and rest and built.issuperset(rest)
            whole = None if doomed else self._build([cases[at] for at in members])
            if whole and whole.reply.status is Status.OK and not whole.failure:
                built.update(members)
                for position, at in enumerate(members):
                    runs[at] = _share(whole, f"pack{position}_") if len(members) > 1 else whole
            elif len(members) == 1:
                runs[members[0]] = whole
                self._spoilers |= cases[members[0]].ops if cases[members[0]].size.nodes == 1 else set()
            elif not (whole and whole.reply.status is Status.TIMEOUT):
                first, second = self._split(members, whole)
                queue += [(first, second), (second, first)]
        # A build that the campaign's own haste cut short is no hang.
        return [None if run and run.failure and run.failure.kind is Kind.HANG else run for run in runs]

    def _build(self, cases: Sequence[Case]) -> Run | None:
        timeout = min(self._timeout, max(1.0, self._deadline - time.monotonic()))
        try:
            run = self._subject.run(packed(cases) if len(cases) > 1 else cases[0], RunOptions(timeout, reuse=True))
        except CannotDo:
            return None
        if run and run.reply.status is Status.TIMEOUT and len(cases) > 1:
            self.size = max(_LEAST_SIZE, min(self.size, len(cases)) // 2)
        elif run and run.reply.status is Status.OK and 4 * len(cases) >= self.size:
            fitting = int(len(cases) * _AIM * self._timeout / max(run.reply.seconds, 1e-3))
            self.size = min(max(fitting, self.size // 2, _LEAST_SIZE), 2 * self.size, _MOST_SIZE)
        return run

    def _split(self, members: list[int], whole: Run | None) -> list[list[int]]:
        """The one that the error names from the rest, or else in halves."""
        said = self._subject.messages.hint(whole.failure) if whole and whole.failure else ""
        named = {members[int(at)] for at in _MEMBER.findall(said) if int(at) < len(members)}
        if len(named) == 1:
            return [[at for at in members if at not in named], list(named)]
        return [members[: len(members) // 2], members[len(members) // 2 :]]


def _company(executor: Executor, case: Case) -> Hashable:
    """Empty and dynamic tensors may fail only at the run, when a split costs a whole build. So they keep apart."""
    shapes = [static_shape(declared) for declared in tools.infer_types(executor, case).values()]
    opsets = sorted((entry.domain, entry.version) for entry in case.shell.opset_import)
    plain = all(shape is not None and 0 not in shape for shape in shapes)
    return case.key if case.shell.functions else (*opsets, plain, *case.options.items())


def _share(whole: Run, prefix: str) -> Run:
    outputs = {name.removeprefix(prefix): value for name, value in whole.outputs.items() if name.startswith(prefix)}
    return _Share(whole.runtime, whole.reply, outputs, whole)

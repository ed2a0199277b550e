"""When are two findings one bug? Different bugs can share a message, and one bug can have many."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.bundle import record
from reducer.graph.case import Case
from reducer.oracle import messages
from reducer.oracle.verdict import Failure

# Messages that follow many causes.
_VAGUE = re.compile(
    r"Could not find any implementation|myelin_graph\.h|logged no error|No results returned|is not a graph input"
)
# Operators that a repro often needs only to carry a tensor to the one at fault.
_CARRIERS = frozenset({"Identity", "Cast", "Constant", "Abs", "Neg", "Tanh", "Clip", "Shape"})


@dataclass(frozen=True)
class Bug:
    failure: Failure
    ops: frozenset[str]  # Of the reduced graph.
    optimisers: frozenset[str] = frozenset()  # Disabling one of these cures it.

    @classmethod
    def of(cls, report: record.Report) -> Bug:
        failure = Failure.from_json({key: value for key, value in report["failure"].items() if key != "signature"})
        named = report.get("optimisers") or report.get("explanation", {}).get("optimisers", [])
        return cls(failure, frozenset(report["reduced"]["ops"]), frozenset(name for names in named for name in names))

    @property
    def core(self) -> frozenset[str]:
        return self.ops - _CARRIERS or self.ops

    def is_same(self, other: Bug) -> bool:
        alike = _reads_alike(self.failure, other.failure)
        if self.optimisers and other.optimisers:
            return bool(_passes(self.optimisers) & _passes(other.optimisers)) and (
                alike or self.core <= other.core or other.core <= self.core
            )
        if self.core == other.core:
            return True
        return alike and (_is_specific(self.failure) or bool(self.core & other.core))

    def explains(self, failure: Failure, case: Case) -> bool:
        """Whether an unreduced failure is this bug again, as far as can be told without reducing it."""
        return _reads_alike(self.failure, failure, case.names) and (_is_specific(failure) or self.core <= case.ops)


def read_bugs(folder: Path) -> dict[Path, record.Report]:
    """The verified bundles in a folder, or the folder itself if it is one."""
    if not folder.is_dir():
        raise ReducerError(f"{folder} is not a folder of findings")
    found = {}
    for path in sorted([*folder.glob("report.json"), *folder.glob("*/report.json")]):
        report = record.parse_report(path.read_bytes(), str(path))
        try:
            if report["status"] == "verified" and Bug.of(report):
                found[path.parent] = report
        except (LookupError, TypeError, AttributeError) as error:
            raise ReducerError(f"{path} is damaged: {error!r}") from None
    return found


def _passes(optimisers: frozenset[str]) -> set[str]:
    """ONNX Runtime registers some passes twice, for two levels or for a provider."""
    return {re.sub(r"L\d$|_\w+ExecutionProvider$", "", name) for name in optimisers}


def _reads_alike(first: Failure, second: Failure, names: frozenset[str] = frozenset()) -> bool:
    if first.difference or second.difference:
        return bool(first.difference and second.difference)
    if (first.kind, first.stage, first.code, first.frames[:1]) != (
        second.kind,
        second.stage,
        second.code,
        second.frames[:1],
    ):
        return False
    a, b = (_gist(failure, names) for failure in (first, second))
    return a == b


def _gist(failure: Failure, names: frozenset[str]) -> list[str]:
    """The start of the message, without types: one bug mostly shows for several."""
    found = messages.words(failure.message, names, ())
    return [word for word in found if not re.fullmatch(r"(?i)k?(u?int|b?float|half|bool|bf|fp?|i)\d*", word)][:14]


def _is_specific(failure: Failure) -> bool:
    return bool(failure.frames) or (
        failure.kind in ("error", "crash") and bool(failure.message) and not _VAGUE.search(failure.message)
    )

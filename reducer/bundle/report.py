"""The layout of `report.json` and `private.json`. This module imports nothing heavy, for the command line's sake."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, Literal, TypedDict

import msgspec

from reducer.base.enums import StrEnum
from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind, Stage, StepName
from reducer.base.files import write_text
from reducer.bundle.generation import Generation
from reducer.judge.evidence import CauseKind
from reducer.oracle.evidence import Differences

TOOL: Final = "onnx-reducer"
FORMAT = 1
REPORT, PRIVATE = "report.json", "private.json"
ORIGINAL = "original.onnx"
EARLIER = "earlier.npz"
PAGE = "repro.html"
INNER_SCRIPT = "repro_inner.py"


class Status(StrEnum):
    UNFINISHED = "unfinished"
    VERIFIED = "verified"


class _Difference(TypedDict):
    output: str
    error: float
    severity: float
    fraction: float
    stepped: bool
    atol: float
    rtol: float


class DifferenceRecord(_Difference, total=False):
    all_finite: bool
    finite_in: int
    rms: float
    scale: float
    metric: str
    score: float
    declared: list[int]


class CostRecord(TypedDict):
    actual: float
    expected: float
    ratio: float
    floor: float
    release: str


class _Failure(TypedDict):
    signature: str
    kind: Kind
    stage: Stage
    code: str
    number: int | None
    message: str
    frames: list[str]
    difference: DifferenceRecord | None
    log: str


class FailureRecord(_Failure, total=False):
    cost: CostRecord | None


class SourcePlace(TypedDict):
    file: str
    line: int


class _Cause(TypedDict):
    kind: CauseKind
    summary: str
    evidence: list[str]


class Cause(_Cause, total=False):
    step: StepName
    source: SourcePlace  # Never in report.json.


class Rounding(TypedDict):
    """Reports from before there were causes have only this."""

    verdict: str
    evidence: str
    response: float | None
    float64: float | None


class OutputRecord(TypedDict):
    """Both figures are root mean squares, relative to the output's size."""

    name: str
    error: float
    allowed: float


class BlockerRecord(TypedDict):
    """The nodes of one operator that a runtime refuses."""

    op: str
    count: int
    message: str


class Size(TypedDict):
    nodes: int
    model_bytes: int
    input_bytes: int


class ReducedSize(Size):
    ops: list[str]


class Rate(TypedDict):
    failed: int
    runs: int


class Moment(TypedDict):
    seconds: float
    nodes: int
    bytes: int


class SideFinding(TypedDict):
    signature: str
    nodes: int


class RemainingValue(TypedDict):
    name: str
    type: str
    elements: int
    of: int


class _Listed(TypedDict):
    values: list[RemainingValue]
    names: list[str]
    metadata: list[str]
    operators: list[str]


class Privacy(_Listed, total=False):
    found: list[str]  # By the search of --scrub.


class ExplanationRow(TypedDict):
    factor: str
    change: str
    outcome: str


class Explanation(TypedDict):
    summary: str
    optimisers: list[list[str]]
    rows: list[ExplanationRow]


class ReleaseRow(TypedDict):
    version: str
    outcome: str


class Releases(TypedDict):
    summary: str
    upgrade: bool
    first_bad: str | None
    first_fixed: str | None
    latest: str
    rows: list[ReleaseRow]


class Pair(TypedDict):
    """The other side, which is in original.onnx."""

    graph: str
    nodes: int
    converter_at_fault: bool


class Transformed(TypedDict):
    """`runtime` is then a tool that rewrites models, and `against` runs the model and its output."""

    graph: str | None  # The output, if there is one.


class _Always(TypedDict):
    tool: Literal["onnx-reducer"]
    format: int
    version: str
    run: str  # The run's identity.
    status: Status
    failure: FailureRecord
    runtime: str | None
    against: str | None
    atol: float | None
    rtol: float | None
    profile: dict[str, dict[Literal["min", "opt", "max"], list[int]]]
    timeout: float
    environment: dict[str, str]
    original: Size
    reduced: ReducedSize
    rate: Rate | None
    repeats: int
    checks: int
    seconds: float
    timeline: list[Moment]
    side_findings: list[SideFinding]


class Report(_Always, total=False):
    metric: str | None
    outputs: list[str]  # Those that are judged, if the repro has others too.
    generation: Generation  # Of the whole model, if the repro is of one step.
    local_options: list[str]  # The keys that a tool was given, and that `runtime` leaves out.
    earlier_runs: int  # Their inputs are in earlier.npz.
    # Once it is verified.
    minimal: bool
    cause: Cause  # A report of the first release lacks it.
    graph: str
    pair: Pair
    transform: Transformed
    commands: list[str]
    snippet: str | None
    page: str  # The file that shows the failure in a browser.
    keep_names: bool
    privacy: Privacy
    withheld: bool
    # Where the subject gives outputs.
    elsewhere: dict[str, str]
    inner: str  # The runtime inside `runtime`, if it fails alike by itself. repro_inner.py shows that.
    on_cpu: list[str]
    differences: Differences | None
    rounding: Rounding
    # From `explain`, `versions` and `fuzz`.
    explanation: Explanation
    versions: Releases
    optimisers: list[list[str]]
    needs: list[str]  # The attributes, optional inputs, types and values without which it passes.


class _OriginalNames(TypedDict):
    op: str
    outputs: list[str]
    original_name: str
    original_outputs: list[str]


class OriginalNode(_OriginalNames, total=False):
    source: str  # The line and the module that it was exported from.


class SideCommand(TypedDict):
    signature: str
    command: str


class RestOutcome(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    UNJUDGED = "unjudged"
    NOT_RUN = "not run"


class _Looked(TypedDict):
    outcome: RestOutcome


class Rest(_Looked, total=False):
    """The original without the repro's nodes and their like."""

    nodes: int  # How many were cut out.
    signature: str
    reason: str  # Why it could not be judged.
    command: str


class Private(TypedDict, total=False):
    cause: list[str]  # Its evidence in the user's own model.
    source: SourcePlace  # The line of the user's own code that the cause points to.
    has_workaround: bool  # False if the cause rules one out.
    nodes: list[OriginalNode]
    names: dict[str, str]
    check: list[str] | None
    variables: dict[str, str]  # Those through which repro.py finds the user's own files and modules.
    log: str
    side_findings: list[SideCommand]
    rest: Rest
    min_good: str | None


def failure_in(report: Report) -> Failure:
    return msgspec.convert(report["failure"], Failure)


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
    try:
        checked: Report = {**report, **msgspec.convert(report, Report)}
    except msgspec.ValidationError as error:
        raise ReducerError(f"{where} is damaged: {error}") from None
    return checked


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_private(folder: Path) -> Private:
    return msgspec.convert(json.loads((folder / PRIVATE).read_bytes()), Private)

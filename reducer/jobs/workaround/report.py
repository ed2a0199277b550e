"""The layout of `workaround.json`. Seconds are the best of several runs, without building."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from reducer.bundle.report import BlockerRecord, Cause

if TYPE_CHECKING:
    from reducer.graph.case import Case
    from reducer.graph.scopes import Place
    from reducer.subjects.runtime import Runtime

MODEL, PARTIAL_MODEL = "workaround.onnx", "workaround.partial.onnx"
TRANSFORMED = "workaround.transformed.onnx"
PARTS, RUNNER = "parts", "run.py"  # The second lies in the first, which is a folder.


class Step(TypedDict):
    change: str
    nodes: list[str]  # Empty for a change of the model's declarations.


class _Steps(TypedDict, total=False):
    steps: list[Step]  # In order. `change` and `nodes` sum them up.


class ModelChange(_Steps):
    change: str
    nodes: list[str]
    extra_outputs: list[str]
    seconds: float | None


class SettingChange(TypedDict):
    runtime: str
    options: dict[str, str]
    code: list[str]
    seconds: float | None


class Attempt(TypedDict):
    change: str
    outcome: str


class Together(TypedDict):
    model: ModelChange
    setting: SettingChange


class Partial(TypedDict):
    steps: list[Step]
    failure: str  # How it still fails.


class _Caveats(TypedDict, total=False):
    one_size: bool  # The model has dynamic dimensions, and all the inputs gave them the same sizes.
    fails: str  # How it fails otherwise: on the runtime after a simulation has passed it, or against its original.
    random: list[str]  # The outputs that depend on random operators, so that their values were not compared.
    difference: float  # The largest relative error of an output against the original's.


class Proof(_Caveats):
    """On how many inputs the workaround gave the original's outputs."""

    given: int  # The user's samples, or the generated one.
    fresh: int  # With other values.
    sizes: int  # With other sizes of the dynamic dimensions.
    on_runtime: int  # Of all those. The rest ran on the reference.
    has_inputs: bool
    objection: str  # Of onnx's checker. It is one that the original has too, and that could not be repaired.


class Elsewhere(TypedDict):
    nodes: list[str]
    of: int
    runtime: str


class Parts(TypedDict):
    runtimes: list[str]  # Of each part, in order.
    steps: list[Step]  # Made before the model was cut.
    seconds: float | None  # Without the copies between the parts.
    handed_bytes: int
    runner_problem: str  # Why the script that runs them failed when it was tried.


class Transformed(TypedDict):
    """The model has been through the tool already, apart from some nodes."""

    tool: str
    nodes: list[str]  # They are as they were.
    of: int
    nodes_after: int  # In the whole result.
    steps: list[Step]  # Made before those nodes were taken out.
    seconds: float | None


class Quality(TypedDict):
    """Of the worst output, on the worst of some samples."""

    samples: int
    score: float | None  # The metric's figure.
    excess: float | None  # The loss as a multiple of what is allowed. None for NaN, Inf or a wrong shape.


class RankedNode(TypedDict):
    """Errors are relative, and at most 1."""

    op: str
    name: str
    position: int
    kept: bool
    local: float
    inherited: float
    peak: float
    overflows: bool
    effect: float | None  # The outputs' error when this node alone is narrow.


class Converter(TypedDict):
    """The choice, for converting the original again."""

    argument: str
    names: list[str]
    unnamed: int  # Kept nodes that no list can name.
    neighbours: bool  # Some pass each other tensors, which the converter must leave wide.


class _Remarks(TypedDict, total=False):
    all_undone: str  # The narrow type, if no node is left in it.
    overflows: bool  # Some of the kept nodes overflow. They stay even if the goal can be met without them.


class Precision(_Remarks):
    cause: Cause
    metric: str | None  # None if a tolerance judged.
    kept: int
    of: int
    minimal: bool
    margin: float  # The share of the allowed loss that the search could use.
    before: Quality
    chosen: Quality
    unseen: Quality | None
    taken_in: int
    bytes_before: int
    bytes_after: int
    converter: Converter | None
    simulated: bool  # The curve was not measured on the runtime.
    curve: list[tuple[int, Quality]]  # By the number of nodes kept.
    ranking: list[RankedNode]  # The kept ones come first.


class _Otherwise(TypedDict, total=False):
    cause: Cause  # Where nothing was reduced, so that no bundle holds it.
    precision: Precision  # The change keeps some nodes precise.
    together: Together  # Neither is enough alone.
    partial: Partial  # Nothing works, but this model is nearer.
    proof: Proof  # With every workaround.
    verified: bool
    elsewhere: Elsewhere  # The last resort: some nodes run on another runtime or device,
    parts: Parts  # for which the model may be cut into parts.
    transformed: Transformed  # The last resort for a tool.
    works_without: str  # Nothing gets the model through this tool, but it runs as it is.
    quantised: tuple[float | None, float]  # The share of the weights in 8 bits or fewer, before and after.
    out_of_time: bool
    interrupted: bool  # The same command searches on.
    script: list[str]  # For an export: the call that makes the model.
    blockers: list[BlockerRecord]  # The refused nodes that were not rewritten.


class WorkaroundReport(_Otherwise):
    model: ModelChange | None
    setting: SettingChange | None
    tried: list[Attempt]
    compared: bool  # A reference checked the outputs.
    original_seconds: float | None


class Found(NamedTuple):
    report: WorkaroundReport
    model: Case | None = None  # If it was changed.
    parts: Sequence[tuple[Case, Runtime]] = ()


def works(report: WorkaroundReport) -> bool:
    return bool(report["model"] or report["setting"] or report.keys() & {"together", "parts", "transformed"})


def needed_options(report: WorkaroundReport, given: Case) -> Mapping[str, str]:
    """Those with which the workaround is run. A changed model that is enough alone keeps the `given` case's."""
    setting = None if report["model"] else report["together"]["setting"] if "together" in report else report["setting"]
    return setting["options"] if setting else given.options


def model_file(report: WorkaroundReport) -> str:
    """The name of the one file that holds the changed model. Empty if there is none."""
    if "transformed" in report:
        return TRANSFORMED
    return MODEL if report["model"] or "together" in report else PARTIAL_MODEL if "partial" in report else ""


def is_verified(report: WorkaroundReport) -> bool:
    """It is valid, and a reference has confirmed its outputs on more than one input."""
    proof = report.get("proof")
    several = proof and (proof["given"] + proof["fresh"] + proof["sizes"] > 1 or not proof["has_inputs"])
    runs = "parts" not in report or not report["parts"]["runner_problem"]
    is_sound = proof and not (proof["objection"] or proof.get("fails") or proof.get("random"))
    return bool(works(report) and runs and report["compared"] and several and is_sound)


def node_names(where: Iterable[Place]) -> list[str]:
    return [f"{place.node.op_type} {place.node.name or place.site[-1]}" for place in where]

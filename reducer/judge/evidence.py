"""What a diagnosis finds, as data. `bundle.causes` puts it into words.

This module imports nothing heavy, for the command line's sake.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.base.enums import StrEnum
from reducer.base.failure import StepName


class CauseKind(StrEnum):
    BUG = "bug"
    UNSUPPORTED = "unsupported"
    INVALID_MODEL = "invalid-model"
    MODEL_CODE = "model-code"
    BAD_INPUT = "bad-input"
    OVERFLOW = "overflow"
    ROUNDING = "rounding"
    RESOURCES = "resources"
    UNKNOWN = "unknown"


class Reason(enum.Enum):
    """Each belongs to one cause."""

    kind: CauseKind

    def __new__(cls, kind: CauseKind) -> Reason:
        reason = object.__new__(cls)
        reason._value_, reason.kind = len(cls.__members__), kind
        return reason

    WRONG_RESULT = CauseKind.BUG
    CRASHES = CauseKind.BUG
    FAILS = CauseKind.BUG
    CARRIES_STATE = CauseKind.BUG
    COSTS_MORE = CauseKind.BUG
    CONVERTER_MISTAKE = CauseKind.BUG
    TOOL_MISTAKE = CauseKind.BUG
    TOOL_WRITES_INVALID = CauseKind.BUG
    TOOL_BREAKS_MODEL = CauseKind.BUG
    EXPORT_WRONG = CauseKind.BUG
    EXPORT_INVALID = CauseKind.BUG
    EXPORT_RAISES = CauseKind.BUG
    OPTIMISER_MISTAKE = CauseKind.BUG

    REFUSES = CauseKind.UNSUPPORTED
    REFUSES_TOOLS_OUTPUT = CauseKind.UNSUPPORTED
    LEAVES_TO_CPU = CauseKind.UNSUPPORTED
    NEEDS_FIXED_SIZES = CauseKind.UNSUPPORTED
    DOCUMENTED_LOSS = CauseKind.UNSUPPORTED
    EXPORT_REFUSES = CauseKind.UNSUPPORTED
    OWN_FUNCTION_REFUSED = CauseKind.UNSUPPORTED

    FROZEN_VALUE = CauseKind.MODEL_CODE
    FROZEN_SIZE = CauseKind.MODEL_CODE
    KEEPS_STATE = CauseKind.MODEL_CODE
    DROPS_AT_RANDOM = CauseKind.MODEL_CODE
    TAKES_ANOTHER_PATH = CauseKind.MODEL_CODE
    CANNOT_CAPTURE = CauseKind.MODEL_CODE
    OWN_FUNCTION_DIFFERS = CauseKind.MODEL_CODE

    BREAKS_STANDARD = CauseKind.INVALID_MODEL
    FALSE_DECLARATION = CauseKind.INVALID_MODEL
    FROZEN_DIMENSION = CauseKind.INVALID_MODEL
    TRAINING_MODE = CauseKind.INVALID_MODEL

    BAD_VALUES = CauseKind.BAD_INPUT
    BAD_SHAPES = CauseKind.BAD_INPUT
    BAD_PROFILE = CauseKind.BAD_INPUT
    OUTSIDE_DOMAIN = CauseKind.BAD_INPUT

    TOO_LARGE = CauseKind.OVERFLOW
    TOO_LARGE_FOR_INT32 = CauseKind.OVERFLOW
    INFINITE_CONSTANT = CauseKind.OVERFLOW

    AMPLIFIES = CauseKind.ROUNDING
    CONVERSION_LOSES = CauseKind.ROUNDING
    ADDS_UP = CauseKind.ROUNDING

    SETTING_STARVES = CauseKind.RESOURCES
    SETTING_COSTS = CauseKind.RESOURCES
    MACHINE_LACKS = CauseKind.RESOURCES

    OWN_CHECK = CauseKind.UNKNOWN
    NO_EXPERIMENT = CauseKind.UNKNOWN
    SLOW_OR_HANGS = CauseKind.UNKNOWN
    SETTING_MAY_STARVE = CauseKind.UNKNOWN
    OUT_OF_MEMORY = CauseKind.UNKNOWN
    PROFILE_MAY_NOT_FIT = CauseKind.UNKNOWN
    RUNTIMES_DIFFER_IN_COST = CauseKind.UNKNOWN
    RANDOM = CauseKind.UNKNOWN
    NOTHING_RUNS_IT = CauseKind.UNKNOWN
    REJECTS_OUR_INPUTS = CauseKind.UNKNOWN
    PARSER_REJECTS = CauseKind.UNKNOWN
    READS_LIKE_A_LIMIT = CauseKind.UNKNOWN
    REFERENCES_DISAGREE = CauseKind.UNKNOWN
    NEAR_THE_NOISE = CauseKind.UNKNOWN
    BUG_IN_DOUBTFUL_MODEL = CauseKind.UNKNOWN
    NAN_WITHOUT_REFERENCE = CauseKind.UNKNOWN
    NOT_REPEATABLE = CauseKind.UNKNOWN
    RUNNER_MAY_BE_WRONG = CauseKind.UNKNOWN
    MISSES_RECORD = CauseKind.UNKNOWN
    BOTH_MISS_RECORD = CauseKind.UNKNOWN
    EXPORT_RAISES_SOMEWHERE = CauseKind.UNKNOWN
    EXPORT_DIFFERS_SOMEWHERE = CauseKind.UNKNOWN


@dataclass(frozen=True)
class Says:
    """A runtime's, a tool's or onnx's own words."""

    who: str
    text: str


@dataclass(frozen=True)
class Runs:
    runtime: str


@dataclass(frozen=True)
class Rejects:
    runtime: str
    problem: str
    loads: bool = True


@dataclass(frozen=True)
class Differs:
    runtime: str
    message: str  # The failure's.
    by_body: bool = False


@dataclass(frozen=True)
class Agrees:
    runtime: str
    other: str
    by_body: bool = False


@dataclass(frozen=True)
class NoSecondVote:
    pass


@dataclass(frozen=True)
class AgreesWithSource:
    """The converted model does, on this runtime."""

    runtime: str


@dataclass(frozen=True)
class Measured:
    message: str


@dataclass(frozen=True)
class TooLarge:
    """Both errors are relative to the output's size."""

    output: str
    error: float
    usable: float


@dataclass(frozen=True)
class Exceeds:
    """The error over what the arithmetic allows."""

    excess: float


@dataclass(frozen=True)
class PassesWith:
    setting: str
    without: bool = False


class Repair(StrEnum):
    """The values are as a workaround lists its steps."""

    SORT = "sort the nodes"
    DROP_ANNOTATIONS = "drop the value_info"
    RETYPE_OUTPUTS = "drop the value_info, and declare the outputs as what they are"
    FREE_OUTPUTS = "drop the declared sizes of the outputs"


@dataclass(frozen=True)
class EndsWithRepair:
    repair: Repair


@dataclass(frozen=True)
class NeedsEarlierRuns:
    count: int


@dataclass(frozen=True)
class OutOfRange:
    node: str
    tensor: str
    size: float | None  # None inside a body, where it cannot be measured.
    dtype: str
    limit: float
    source: str = ""


@dataclass(frozen=True)
class InfiniteConstant:
    node: str
    constant: str
    dtype: str
    source: str = ""


@dataclass(frozen=True)
class Amplifies:
    node: str
    before: float  # The relative error of its worst input,
    after: float  # and of its output.
    source: str = ""


@dataclass(frozen=True)
class RegionError:
    """A region that is fed the original's values."""

    nodes: str
    error: float
    original: str = ""  # The original's nodes, where the two compute different things.
    loses_slice: bool = False
    source: str = ""


@dataclass(frozen=True)
class Miswired:
    reads: str
    should_read: str


@dataclass(frozen=True)
class OtherOpset:
    opset: int
    original: int


@dataclass(frozen=True)
class InTrainingMode:
    node: str
    source: str = ""


@dataclass(frozen=True)
class OneSize:
    dimension: str
    size: int
    node: str = ""  # The one that rejects other sizes.
    source: str = ""


@dataclass(frozen=True)
class NotFiniteEither:
    runtime: str


@dataclass(frozen=True)
class RejectsProfile:
    runtime: str
    bound: str
    builds_without: bool


@dataclass(frozen=True)
class MadeByRules:
    """Of an exporter's optimiser."""

    names: Sequence[str]


@dataclass(frozen=True)
class WriteInstead:
    what: str  # That the line does.
    of_sizes: bool


@dataclass(frozen=True)
class Private:
    """Evidence in the user's own names and values, which never goes into a zip."""


@dataclass(frozen=True)
class Producer(Private):
    name: str


@dataclass(frozen=True)
class SourceLine(Private):
    node: str
    source: str


@dataclass(frozen=True)
class Line(Private):
    """Of the user's PyTorch code."""

    source: str


@dataclass(frozen=True)
class ShownBy(Private):
    inputs: str


@dataclass(frozen=True)
class ChangedConstant(Private):
    name: str
    original: float  # The largest magnitude.
    converted: float


@dataclass(frozen=True)
class IndexOutOfRange(Private):
    name: str
    place: Sequence[int]
    value: int
    node: str
    axis: int
    size: int


@dataclass(frozen=True)
class TakesOtherValues(Private):
    names: Sequence[str]


@dataclass(frozen=True)
class Shapes(Private):
    rejected: Mapping[str, Sequence[int]]
    taken: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class LargestSize(Private):
    dimension: str
    size: int


@dataclass(frozen=True)
class FirstDivergence(Private):
    """Among the recorded intermediates. With no `node`, none diverges; with no `last_right` too, there are none."""

    node: str = ""
    message: str = ""
    last_right: str = ""
    source: str = ""


Evidence = (
    Says | Runs | Rejects | Differs | Agrees | NoSecondVote | AgreesWithSource | Measured | Exceeds | TooLarge
    | PassesWith | EndsWithRepair | NeedsEarlierRuns | OutOfRange | InfiniteConstant | Amplifies | RegionError
    | Miswired | OtherOpset | InTrainingMode | OneSize | NotFiniteEither | RejectsProfile | Producer | SourceLine
    | ChangedConstant | IndexOutOfRange | TakesOtherValues | Shapes | LargestSize | FirstDivergence | MadeByRules
    | WriteInstead | Line | ShownBy
)  # fmt: skip


@dataclass(frozen=True)
class Answer:
    reason: Reason
    step: StepName
    evidence: Sequence[Evidence] = ()
    who: str = ""  # The product or the runtime that the reason speaks of,
    what: str = ""  # and the setting, the type or the operator. Neither holds anything of the user's model.

    @property
    def kind(self) -> CauseKind:
        return self.reason.kind


@dataclass(frozen=True)
class Blocker:
    """The nodes of one operator that a runtime refuses."""

    op: str
    reasons: Sequence[tuple[int, str]]  # How many for each of the runtime's messages, the commonest first.

    @property
    def count(self) -> int:
        return sum(count for count, _ in self.reasons)

"""What the rest of the tool needs to know about a runtime.

A backend registers an instance in the entry point group `onnx_reducer.backends`, under the name that `--runtime` takes.
It must import neither its runtime nor onnx at its top: workers start while the coordinator still imports onnx.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from reducer.base.failure import Failure, Stage
from reducer.subjects.messages import MessageReader

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case, Profile
    from reducer.graph.node import Node
    from reducer.subjects.runtime import Runtime

Options = Mapping[str, str]
_NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Setting:
    """One key of `NAME:key=value`. A key that ends in `.KEY` stands for a whole group, and `KEY` for all others."""

    pattern: str = ""
    takes: str = "no value"  # For the error message.
    variable: str = ""  # If it names files: the environment variable that gives their paths to the driver.
    required: bool = False
    per_case: bool = False  # Its file is not loaded into the process, so the search may drop it.
    changes_rounding: bool = False  # A search for wrong values never drops it.
    precision: int = 0  # ONNX's number for the float type in which it lets the runtime compute. Tolerances follow.
    holds_data: bool = False  # Its value is computed from the user's data.
    names_files: bool = True  # If not, its `variable` holds the value as it is.
    precision_by_value: Mapping[str, int] = field(default_factory=dict)  # As `precision`, where the value names it.
    limits_memory: bool = False  # An error that goes away without it is no bug, whatever its words.


# For a driver that multiplies no matrices in numpy, whose import otherwise starts a thread for each core.
NO_BLAS_THREADS = {"OPENBLAS_NUM_THREADS": "1"}
DEVICE = Setting(r"\d+(\+\d+)*", "a GPU's number, or several like 0+1")


def libraries(variable: str, required: bool = False) -> Setting:
    return Setting(".+", "a library's path, or several joined by +", variable, required)


class Purpose(enum.Enum):
    CHECK = enum.auto()
    TRACE = enum.auto()  # Only the outputs count, so memory may be saved.
    LIST_OPTIMISERS = enum.auto()  # For `Backend.optimisers`.
    MEASURE = enum.auto()  # Time or memory counts, so the model is loaded as in a bundle.
    SCRIPT = enum.auto()  # The driver is cut into repro.py.


@dataclass(frozen=True)
class Workload:
    """What a driver is about to run."""

    purpose: Purpose = Purpose.CHECK
    until: Stage = Stage.RUN
    inputs: Mapping[str, int] = field(default_factory=dict)  # In the graph's order, with ONNX's number for the type.
    outputs: Mapping[str, int] = field(default_factory=dict)  # 0 where none is declared.
    bits: Mapping[int, int] = field(default_factory=dict)  # For each type that packs several elements into a byte.
    dynamic: Mapping[str, Sequence[int]] = field(default_factory=dict)  # The shapes fed to dynamic inputs.
    ops: Collection[str] = ()
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    weights_folder: str | None = None  # Where the model's external data is, if that is not beside it.
    reuse: str = ""  # If not empty, what earlier builds measured may be used. Builds with the same text are the same.
    runs: int = 1
    in_order: bool = False  # Earlier runs come first.
    lists_fallbacks: bool = False  # In a script; a worker always does.
    verbose: bool = False
    containers: bool = False  # Some inputs are lists, dicts or None: sequences, maps or absent optionals.


@dataclass(frozen=True)
class LogReading:
    """What a backend finds in the user's log."""

    certainty: int  # Of the backends that find a failure, the highest is chosen.
    failure: Failure | None
    options: Options = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)  # By keyword of the API, and `model`.
    notes: Sequence[str] = ()
    typed: bool = True  # The options are from the user's own command line, and not defaults that a tool printed.
    refused: Sequence[str] = ()  # What its build had, and ours cannot have.
    override: str = ""  # The flag that replaces all of its settings.


@dataclass(frozen=True)
class Demo:
    story: str
    culprit: str  # ONNX text that computes `out` from `{x}`, both square matrices. `v` is a vector of that size.
    against: str | None = None


class Backend(Protocol):
    """Subclass this. Only `product` and `driver` have no default; the source explains each attribute.

    `driver` names the module that workers run, and from which `repro.py` is cut. It must run on Python 3.8. It defines
    `run(model, inputs, task)`, which takes a path and arrays by name, and returns arrays by name. It may define more
    functions of the task: `start`, once in each process; `versions`, which gives a dict; `check`, which raises if a
    setting cannot be honoured; `cannot_execute`, which says why only building is possible here, or "".

    The task has an attribute for each key that `Backend.task` returns. `task.stage("parse")`, `"build"` and `"run"`
    mark where each stage begins, and `"worker"` code whose errors are not the runtime's.

    The driver of a backend that `rewrites` defines `transform(model, inputs, task)` in the place of `run`. That marks
    the stage `"transform"`, and returns a ModelProto. Its `passes(task)` gives the lists for `optimisers`.
    """

    product: str  # Its name in a sentence.
    driver: str
    modules: Sequence[str] = ()  # What must be installed. The first is also the key of its release in `versions`.
    extra: str = ""  # Our extra that installs it.
    package: str = ""  # What `versions` installs, with any extras.
    without_dependencies: bool = False  # That package is installed with numpy alone, so no extra can hold it.
    companions: Sequence[str] = ()  # What the driver needs besides that package and numpy.
    tracker: str = ""  # The address at which its bugs are filed. It is shown, and never fetched.
    settings: Mapping[str, Setting] = _NOTHING  # Every runtime has `python` too.
    messages: MessageReader = MessageReader()
    environment: Mapping[str, str] = _NOTHING  # For every worker that may import it.
    telemetry: Sequence[str] = ()  # Packages through which it would send usage data. Drivers keep them from loading.
    lends: Sequence[str] = ()  # Pure Python packages that the driver may borrow from our own interpreter.
    file_formats: Sequence[tuple[bytes, str]] = ()  # How its own files start, and what to say if one is given.

    rewrites: bool = False  # It is no runtime, but a tool for `--transform`.
    lists_optimisers: bool = False  # It implements `optimisers` and `disabling`.
    runs_in_order: bool = False  # The driver honours `Workload.in_order`, by `task.earlier_inputs()`.
    names_fallbacks: bool = False  # The driver calls `task.left_to_cpu`.
    first_stage: Stage = Stage.BUILD  # The earliest stage after which the driver can stop.
    on_gpu: bool = False
    builds_slowly: bool = False  # A build may take minutes, and a small model longer than a large one.
    times_kernels: bool = False  # Its builder measures on the GPU, so builds side by side slow each other.
    takes_profiles: bool = False  # It builds for a range of shapes,
    needs_profiles: bool = False  # and for the inputs' own shapes if it is given none.
    reads_weights_in_place: bool = False  # The driver honours `Workload.weights_folder`, so no weight is copied.
    logs_errors: bool = False  # The whole message is in its log, and not in the exception.
    rounds_every_step: bool = False  # So on its own it is no witness against a runtime, in 16-bit floats.
    is_evaluator: bool = False  # It is plain Python: slow, lax about the standard, and often wrong.
    has_double: bool = True  # False if it computes float64 tensors in float32.
    runs_own_code: bool = False  # Its required setting names the user's code, so two of its runtimes share nothing.
    joins_scripts: bool = False  # As the reference, it can run in the process of another backend with its driver.

    default_ranks: tuple[int, int] = (0, 0)  # Without and with a GPU. The highest that works is the default runtime.
    reference_rank: int = 0  # If not 0, it is a default reference. The highest comes first.
    is_witness: bool = False  # It is asked when no independent reference answers, but never overrules one.
    reference_options: Options = _NOTHING
    demo: Demo | None = None

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        """The driver's settings, as values that JSON can hold. By default each key's text, or None."""
        return {key.replace("-", "_"): runtime.settings.get(key) for key in self.settings}

    def bound_options(self, options: Options, case: Case) -> Options:
        """The user's options as the original case holds them: by name, where they were by position or in a file."""
        return options

    def current_options(self, case: Case) -> Options:
        """The case's options, which hold original names, for the names that it has now."""
        return case.options

    def cheaper_options(self, options: Options, versions: Mapping[str, str]) -> Iterable[Options]:
        """Changes that make a build quicker, for the search to use if the failure survives them."""
        return ()

    def why_incomparable(self, case: Case) -> str:
        """Why the case's outputs mean nothing with its options, if so."""
        return ""

    def remarks(self, options: Options, found: Mapping[str, str]) -> list[str]:
        """What the user should know about outputs that were computed with these options. `found` has the versions."""
        return []

    def read_log(self, text: str) -> LogReading | None:
        return None

    def is_local(self, key: str, value: str) -> bool:
        """Whether an option can make the runtime load or write files. No bundle holds or replays one."""
        return "/" in value or "\\" in value

    def withheld(self, options: Options) -> Mapping[str, str]:
        """Environment variables, through which a script gets the local options that have no `Setting.variable`.

        A backend that `rewrites` is given those options for a script too, and keeps their values out of its task.
        """
        return {}

    def uses_tf32(self, options: Options) -> bool:
        return False

    def without_tf32(self, options: Options) -> Options | None:
        """The same options with TF32 off, unless it cannot be turned off or the user has chosen."""
        return None

    def variations(self, case: Case) -> Iterable[Options]:
        """Changes of options for `explain` and `workaround` to try, least invasive first."""
        return ()

    def optimisers(self, log: str) -> Sequence[Sequence[str]]:
        """Lists of the optimisers that can be turned off, finest first, from the log of a run for that purpose."""
        return ()

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        return options

    def sparing(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        """The case's options, changed so that it leaves these nodes as they are, if it can."""
        return None

    def optimiser_family(self, name: str) -> str:
        """One name for an optimiser that is registered under several."""
        return name

    def keeping_wide(self, options: Options, nodes: Sequence[Node], stored: Sequence[Node]) -> Options | None:
        """Options under which `nodes` compute in fp32, and `stored` keep their outputs so. None if it has no such."""
        return None

    def option_code(self, options: Options) -> list[str]:
        """How the user's own program sets these options."""
        return []

    def underlying(self) -> Sequence[str]:
        """The runtimes that this one wraps. A result is tried on the first that works, for its maintainers."""
        return ()

    def commands(
        self, runtime: Runtime, case: Case, found: Mapping[str, str], shape_tensors: Sequence[str] | None
    ) -> list[str]:
        """More shell lines that show a failure. `found` has the versions, and `shape_tensors` is the driver's word."""
        return []

    def attachments(self, case: Case, found: Mapping[str, str]) -> Mapping[str, bytes]:
        """The files that those lines read, below `inputs/`."""
        return {}

    def title(self, found: Mapping[str, str]) -> str:
        """The product, for an issue's title. `found` is the report's environment."""
        return self.product

    def release(self, found: Mapping[str, str]) -> str:
        return next((found[module] for module in self.modules if module in found), "")

    def summary(self, found: Mapping[str, str]) -> str:
        """Its releases and its GPU, on one line."""
        releases = [f"{module} {found[module]}" for module in self.modules if module in found]
        return ", ".join([*releases, *filter(None, [found.get("gpu")])])

    def has_int64(self, found: Mapping[str, str]) -> bool:
        """False for a release that computes int64 tensors in int32."""
        return True

    def takes_int32_files(self, found: Mapping[str, str]) -> bool:
        """Whether its own tools read the raw file of an int64 input as int32."""
        return False

    def newest_opset(self, found: Mapping[str, str]) -> int | None:
        """For a release that loads newer models than it is documented to understand."""
        return None

    def container(self) -> str:
        """The vendor's image that this process runs in, if it can tell."""
        return ""

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        """What its issue template asks for."""
        return [("Platform", found.get("system", "")), *system_fields(found), (self.product, self.release(found))]

    def warnings(self) -> list[str]:
        """Faults of its installation, for `doctor`."""
        return []


def system_fields(found: Mapping[str, str]) -> list[tuple[str, str]]:
    return [("OS version", found.get("os", "")), ("Python", found.get("python", ""))]

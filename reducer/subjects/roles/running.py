"""How a runtime is installed, set up and run."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from reducer.base.failure import Stage

if TYPE_CHECKING:
    from reducer.graph.case import Case, Profile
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
    precision: int = 0  # ONNX's number for the type in which it lets the runtime compute. The judge allows for it.
    holds_data: bool = False  # Its value is computed from the user's data.
    names_files: bool = True  # If not, its `variable` holds the value as it is.
    precision_by_value: Mapping[str, int] = field(default_factory=dict)  # As `precision`, where the value names it.
    at_start: bool = False  # The known-good model needs it too, so it has workers of its own and is never dropped.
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
    external_weights: bool = False  # The model is too large for one file.
    reuse: str = ""  # If not empty, the engine may be kept. Builds with the same text are the same.
    shares_timings: bool = False  # What earlier builds measured may be used.
    runs: int = 1
    in_order: bool = False  # Earlier runs come first.
    lists_fallbacks: bool = False  # A script is to list the nodes on the CPU. A worker always does.
    verbose: bool = False
    containers: bool = False  # Some inputs are lists, dicts or None: sequences, maps or absent optionals.


@dataclass(frozen=True)
class Demo:
    story: str
    culprit: str  # ONNX text that computes `out` from `{x}`, both square matrices. `v` is a vector of that size.
    against: str | None = None


class Running:
    """The one role that every backend has.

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
    settings: Mapping[str, Setting] = _NOTHING  # Every runtime has `python` too.
    environment: Mapping[str, str] = _NOTHING  # For every worker that may import it.
    telemetry: Sequence[str] = ()  # Packages through which it would send usage data. Drivers keep them from loading.
    lends: Sequence[str] = ()  # Pure Python packages that the driver may borrow from our own interpreter.
    file_formats: Sequence[tuple[bytes, str]] = ()  # How its own files start, and what to say if one is given.

    rewrites: bool = False  # It is no runtime, but a tool for `--transform`.
    runs_in_order: bool = False  # The driver honours `Workload.in_order`, by `task.earlier_inputs()`.
    names_fallbacks: bool = False  # The driver calls `task.left_to_cpu`.
    first_stage: Stage = Stage.BUILD  # The earliest stage after which the driver can stop.
    on_gpu: bool = False
    builds_slowly: bool = False  # A build may take minutes, and a small model longer than a large one.
    times_kernels: bool = False  # Its builder measures on the GPU, so builds side by side slow each other.
    takes_profiles: bool = False  # It builds for a range of shapes,
    needs_profiles: bool = False  # and for the inputs' own shapes if it is given none.
    reads_weights_in_place: bool = False  # The driver honours `Workload.weights_folder`, so no weight is copied.
    runs_own_code: bool = False  # Its required setting names the user's code, so two of its runtimes share nothing.
    joins_scripts: bool = False  # As the reference, it can run in the process of another backend with its driver.

    default_ranks: tuple[int, int] = (0, 0)  # Without and with a GPU. The highest that works is the default runtime.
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

    def is_local(self, key: str, value: str) -> bool:
        """Whether an option can make the runtime load or write files. No bundle holds or replays one."""
        return "/" in value or "\\" in value

    def withheld(self, options: Options) -> Mapping[str, str]:
        """Environment variables, through which a script gets the local options that have no `Setting.variable`.

        A backend that `rewrites` is given those options for a script too, and keeps their values out of its task.
        """
        return {}

    def must_take_all(self, options: Options) -> bool:
        """Whether a model fails if some of its nodes are left to the CPU."""
        return False

    def connection(self, runtime: Runtime) -> Mapping[str, str]:
        """Environment variables through which its workers reach a server, which this may start in our own process."""
        return {}

    def releases(self) -> Sequence[str] | None:
        """For `versions`, oldest first, if its `package` is not one of pip's."""
        return None

    def settings_for(self, release: str) -> Options | None:
        """Install one of those, and return the settings that choose it. Raises `NotInstallable`."""
        return None

    def underlying(self) -> Sequence[str]:
        """The runtimes that this one wraps. A result is tried on the first that works, for its maintainers."""
        return ()

    def takes_int32_files(self, found: Mapping[str, str]) -> bool:
        """Whether its own tools read the raw file of an int64 input as int32."""
        return False

    def newest_opset(self, found: Mapping[str, str]) -> int | None:
        """For a release that loads newer models than it is documented to understand."""
        return None

    def warnings(self) -> list[str]:
        """Faults of its installation, for `doctor`."""
        return []

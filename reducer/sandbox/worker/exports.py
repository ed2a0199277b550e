"""What the worker that runs a PyTorch export script is asked, and what it answers."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

AFTER = "after"  # In place of a function: the first input, once the second has been written through a view of it.
OWN = "own"  # Starts the name of a function of the user's, which only the script's own process has.
EXAMPLE = "example "  # Starts the name of a feed that a program is exported with, where it is run with another.

Action = Literal[
    "advance", "export", "run", "state", "escapes", "record", "difference", "alternatives",
    "evaluate", "export program", "owner", "script",
]  # fmt: skip
Doing = Literal["branch", "number", "array", "count", "value", "python", "state", "dropout", "varies", "exporting"]


class Call(TypedDict):
    """One call of a torch function. `args` and `kwargs` are JSON, in which tensors are positions among `inputs`."""

    function: str
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: list[str]
    outputs: list[str]  # Empty names stand for results that are no tensors.
    returns: Literal["tensor", "tuple", "nothing"]  # With nothing, its output is the input that it has written to.
    writes: int | None  # The position of the input that it changes in place.
    is_view: bool  # Its result shares the memory of its first input.


class Program(TypedDict):
    """The calls that a module made in one run, or some of them."""

    calls: list[Call]
    inputs: list[str]
    constants: list[str]
    outputs: list[str]
    dims: dict[str, list[str | None]]  # For each dynamic input, the name of each axis that is dynamic.


class Dimension(TypedDict):
    name: str  # Empty if the user gave it none.
    least: int
    most: int | None


class Leaf(TypedDict):
    """A tensor or a number among the example's arguments."""

    name: str  # Its parameter's.
    given: str  # From `input_names`.
    is_tensor: bool
    dims: list[Dimension | None]


class Export(TypedDict):
    """One call of torch.onnx.export."""

    name: str  # Of the file that it was to write, or else of the module's class.
    place: str
    options: dict[str, Any]  # Those that a part of the module is exported with too.
    leaves: list[Leaf]
    switched_to_eval: bool


class Raised(TypedDict):
    type: str
    message: str
    place: str
    phase: Literal["capture", "decompose", "translate", "other"]
    meaning: Literal["refusal", "data", "sizes", "other"]  # It is on purpose, or depends on values, or fixes a size.


class Finding(TypedDict):
    """A line that does what an export cannot record."""

    place: str
    what: Doing
    of_sizes: bool


class Alternative(TypedDict):
    """Another way to export."""

    changes: dict[str, Any]
    words: str
    code: list[str]


class Question(TypedDict, total=False):
    action: Action
    script: list[str]  # With its arguments. A worker that has lost its place runs it again,
    pickled: str  # or loads this file, which holds a module with its example,
    number: int  # up to this export.
    folder: str  # For the ONNX files that the script writes.
    path: str  # For the model.
    changes: dict[str, Any]  # Of the export's options.
    frozen: list[str]  # The places whose values are to be the example's.
    mode: Literal["usual", "stable order", "other rounding"]
    tracks_sizes: bool
    program: Program
    options: dict[str, Any]
    wanted: list[str]
    trusted: bool  # The program was recorded here, and does not come from a bundle.
    tolerance: list[float]


class Answer(TypedDict, total=False):
    export: Export
    raised: Raised
    warned: bool  # The tracer saw a value leave the graph.
    findings: list[Finding]
    program: Program
    places: list[str]  # Of each call.
    shapes: dict[str, tuple[int, list[int]]]  # With ONNX's number for the type.
    numbers: list[int]  # The outputs that are no tensors.
    alternatives: list[Alternative]
    owner: Literal["torch", "onnxscript"]
    text: str

"""The messages between the coordinator and a worker. Each is one line of JSON."""

from __future__ import annotations

import json
import os
from typing import Any, Literal, Mapping, Protocol, Sequence, TypedDict, Union

from .exports import Answer, Question

# Files in a worker's folder.
REQUEST_FILE, MODEL_FILE, LOG_FILE, CRASH_FILE = "request.json", "model.onnx", "log", "crash"
DATA_SUFFIX = ".data"  # Of the file beside a transform's output that holds its weights, if it is too large for them.
StageName = Literal["worker", "transform", "validate", "parse", "build", "run"]


class Config(TypedDict):
    """What a worker is started with."""

    program: str  # A module with a class `Program`: its name below `reducer`, or the path of its file.
    driver: str  # The same for a runtime's driver, if the program runs models.
    task: Mapping[str, Any]  # The driver's settings for the known-good model.
    modules: Sequence[str]  # Whose releases to report, if the driver has no `versions`.
    folder: str
    fork: bool


class TensorMessage(TypedDict, total=False):
    """A tensor's bytes are in `data` or in a file. A string tensor has `strings`."""

    dtype: int
    shape: Sequence[int]
    bits: int  # Of one element, for a type that packs several into a byte.
    data: str
    strings: list[str]
    path: str
    offset: int
    length: int


class Decoding(TypedDict):
    """How each step of a decoder follows from the one before."""

    steps: int
    tokens: str  # An input.
    logits: str  # An output.
    caches: dict[str, str]  # For an input, the output that continues it.
    masks: list[str]  # Each gains a 1.
    fixed: list[str]  # Those of the masks that do not grow.
    positions: list[str]  # Each counts on.
    repeated: list[str]  # Each repeats its last value.
    switches: list[str]  # Each is true once there is a cache.
    forced: list[list[int]]  # The batch's tokens after each step. Once they run out, the best ones are fed.


class Request(TypedDict, total=False):
    model: str  # The executor fills in these two paths.
    output: str
    weights_beside: bool  # The model is too large for one file, so a transform's output may be too.
    task: Mapping[str, Any]  # To run a model.
    feeds: dict[str, TensorMessage]
    earlier: list[dict[str, TensorMessage]]  # The feeds of the runs before that one.
    decoding: Decoding  # `feeds` is then the first of several steps.
    measures_peak: bool
    containers: list[str]  # The inputs that are no tensors. `feeds` holds their parts.
    until: StageName
    script: str  # To run a repro.py in the worker's own process.
    argv: list[str]  # To run a command.
    cwd: str
    env: dict[str, str]
    action: Literal[
        "validate", "infer", "inline", "fold", "convert", "list passes"
    ]  # For onnx's tools, and a transform.
    opset: int
    functions: list[tuple[str, str]]
    question: Question  # To the worker of an export script.


class Result(TypedDict, total=False):
    outputs: dict[str, TensorMessage]
    digest: str
    earlier_digests: list[str]
    run_seconds: float
    processor_seconds: float  # Of a run too, over all threads. Each is the least of the runs.
    peaks: dict[str, int]  # By how many bytes the process's peak had risen when `build` ended, and when `run` did.
    on_cpu: list[str]
    shape_tensors: list[str]  # The inputs whose values the runtime reads as shapes.
    not_run: str  # Why the model was only built.
    status: int  # Of a command.
    passed: int  # How many of onnx's checks.
    objection: str  # Of onnx's checker, to a transform's output.
    answer: Answer


class Ready(TypedDict):
    event: Literal["ready"]
    pid: int
    seconds: float  # That this process took to get ready.
    versions: dict[str, str]


class CannotStart(TypedDict):
    event: Literal["cannot start"]
    message: str
    missing: bool  # Installing a package would help.


class StageBegins(TypedDict):
    event: Literal["stage"]
    name: StageName


class Done(TypedDict):
    event: Literal["done"]
    result: Result


class Raised(TypedDict):
    event: Literal["raised"]
    type: str
    message: str


class Died(TypedDict):
    event: Literal["died"]
    status: int  # Negative for a signal.


Event = Union[Ready, CannotStart, StageBegins, Done, Raised, Died]
# The key among a runtime's versions that says why it can build here and not execute.
CANNOT_RUN = "cannot run"


class Channel:
    """Sends events at once and unbuffered, so that they survive a crash."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def send(self, event: Event) -> None:
        # The leading newline ends a line that a killed process left unfinished.
        data = ("\n" + json.dumps(event) + "\n").encode()
        while data:
            data = data[os.write(self.descriptor, data) :]

    def stage(self, name: StageName) -> None:
        self.send({"event": "stage", "name": name})


class Program(Protocol):
    """What a worker runs. Its constructor takes the `Config`, and must not touch a GPU, as a fork follows."""

    def start(self) -> dict[str, str]:
        """Prove that it works in this process, and return its versions."""

    def handle(self, request: Request, channel: Channel) -> Result:
        """Serve one request. An exception is reported with the stage in which it was raised."""

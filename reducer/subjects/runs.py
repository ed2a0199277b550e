"""Run one case on one runtime, and keep its outputs on disk."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import logging
import threading
import weakref
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from onnx import TensorProto

from reducer.base.failure import Failure, Stage
from reducer.base.units import shortened
from reducer.graph.case import Case
from reducer.graph.save import self_contained
from reducer.graph.store import Store
from reducer.graph.tensor import PACKED_BITS, Span, Tensor
from reducer.graph.types import element_type, static_shape
from reducer.graph.weights import DATA_ROOT
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.reply import Reply, Status
from reducer.sandbox.system import WINDOWS
from reducer.sandbox.worker.protocol import Decoding, Request, TensorMessage
from reducer.subjects.backend import Options, Purpose, Workload
from reducer.subjects.observation import Observation
from reducer.subjects.runtime import Runtime

_NODES_LIKE_A_START = 20  # The fixed cost of a build, in nodes.
_MOST_MEASURED_BYTES = 100 << 20
_log = logging.getLogger(__name__)
_MOST_BYTES_IN_ONE_FILE = 2_000_000_000  # protobuf takes 2 GiB, and a tool adds annotations.


@dataclass(frozen=True)
class RunOptions:
    timeout: float
    until: Stage = Stage.RUN
    compare: bool = True
    fresh: bool = False  # In a process that has run nothing else.
    runs: int = 1  # More than one run is made only to time the model.
    in_order: bool = False  # The case's earlier runs come first. A reference needs none.
    decoding: Decoding | None = None  # The case is a decoder's first step, and the outputs are `Loop.kept`.
    reuse: bool = False  # What earlier builds measured may be used.
    keeps_engine: bool = False  # The last engine serves again, if it was built for this model and with no shortcut.
    cheaper: Options = field(default_factory=dict)  # Changes to the case's options, for speed.
    purpose: Purpose = Purpose.CHECK
    cancel: threading.Event = field(default_factory=threading.Event)
    unwrapped: Stage | None = None  # For the oracle: ask the runtime that the subject wraps, as far as this stage.

    @property
    def without_shortcuts(self) -> RunOptions:
        return replace(self, reuse=False, cheaper={}, unwrapped=None)


@dataclass(eq=False)
class Run:
    """The outputs' file lives as long as this object, unless a store has taken it over."""

    runtime: Runtime
    reply: Reply
    outputs: dict[str, Tensor] = field(default_factory=dict)
    keeps: Run | None = None  # The run whose file these outputs lie in, if that is another.

    @property
    def executed(self) -> bool:
        return "outputs" in self.reply.result

    @property
    def finite(self) -> bool:
        return self.executed and all(tensor.finite for tensor in self.outputs.values())

    @cached_property
    def failure(self) -> Failure | None:
        return self.runtime.backend.messages.failure(self.reply)

    @property
    def observation(self) -> Observation:
        """What the run shows before its outputs are compared, such as a crash or an error."""
        reply, name = self.reply, self.runtime.portable.label
        timed = Observation(seconds=reply.seconds, stages=reply.stages)
        if reply.status is Status.MEMORY or (reply.status is Status.ERROR and reply.stage is Stage.WORKER):
            return Observation(inconclusive=f"{name} ran out of memory (see --memory)")
        if self.failure:
            return replace(timed, failures=(self.failure,))
        if reply.status is not Status.OK:
            return replace(timed, inconclusive=f"{name} reported no error, but our call of it failed: {self.problem}")
        if "not_run" in reply.result:
            reason = f"the model builds, but its engine was not executed: {reply.result['not_run']}"
            return replace(timed, inconclusive=reason, built_only=True)
        digests = (*reply.result.get("earlier_digests", ()), reply.result["digest"]) if self.executed else ()
        return replace(timed, digests=digests)

    @property
    def obstacle(self) -> Observation | None:
        """The result of a check whose reference gave this run, which has no outputs."""
        if self.reply.status in (Status.TIMEOUT, Status.MEMORY):
            return Observation(inconclusive=f"the reference cannot run the model: {self.problem}")
        return None if self.executed else Observation(invalid=self.problem)

    @property
    def problem(self) -> str:
        """One line on why it gave no outputs."""
        reply = self.reply
        if reply.status is Status.MEMORY:
            return "it ran out of memory"
        if reply.status is Status.TIMEOUT:
            return f"it did not finish in {reply.seconds:.0f} s"
        logged = self.failure.message if self.failure and self.runtime.backend.logs_errors else ""
        return shortened(" ".join((reply.result.get("not_run") or logged or reply.message or reply.code).split()), 300)


def job_for(runtime: Runtime, case: Case, options: RunOptions) -> Job:
    # We serialise fields in an unusual order, and some readers would not recognise such a file as ONNX.
    request = Request(
        task=dict(runtime.backend.task(runtime, workload_of(runtime, case, options))),
        until=options.until.value,
        feeds={name: message_of(feed) for name, feed in case.feeds.items()},
        containers=case.container_inputs,
        earlier=[
            {name: message_of(feed) for name, feed in run.feeds.items()} for run in case.earlier if options.in_order
        ],
        measures_peak=options.purpose is Purpose.MEASURE,
    )
    if options.decoding:
        request["decoding"] = options.decoding
    job = Job(
        runtime.launch, request, b"", case.weight + case.feed_bytes, options.timeout, options.fresh, options.cancel
    )
    as_it_is = not (case.weight or runtime.backend.runs_own_code)
    if as_it_is or (runtime.backend.reads_weights_in_place and not _as_one_file(case, options)):
        job = replace(job, model=case.wire)
    elif case.model_bytes > (_MOST_BYTES_IN_ONE_FILE if case.lies_below_root else _MOST_MEASURED_BYTES):
        job = replace(job, model=case.wire, weights_beside=True)
    else:
        job = replace(job, model=self_contained(case).SerializeToString())
    if runtime.backend.times_kernels and options.until is not Stage.PARSE:
        job = replace(job, work=case.size.nodes + _NODES_LIKE_A_START)
    return job


def run_case(executor: Executor, runtime: Runtime, case: Case, options: RunOptions, store: Store | None = None) -> Run:
    with executor.run(job_for(runtime, case, options)) as (reply, file):
        run = Run(runtime, reply)
        if run.executed:
            if store:
                path = store.adopt(file, reply.result["digest"])
            else:
                path = file.replace(file.with_suffix(".kept"))
                weakref.finalize(run, _remove, path)
            run.outputs = {name: tensor_of(value, path) for name, value in reply.result["outputs"].items()}
    return run


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows keeps a file that is still mapped, until the scratch folder goes.
        path.unlink()


def workload_of(runtime: Runtime, case: Case, options: RunOptions) -> Workload:
    in_worker = options.purpose is not Purpose.SCRIPT
    feeds = case.tensor_feeds
    return Workload(
        purpose=options.purpose,
        until=options.until,
        inputs={name: feeds[name].dtype for name in case.inputs if name in feeds},
        outputs={name: element_type(value.type) for name, value in case.outputs.items()},
        containers=bool(case.container_inputs),
        bits=PACKED_BITS,
        dynamic={
            name: feed.shape for name, feed in case.tensor_feeds.items() if static_shape(case.inputs[name].type) is None
        },
        ops=case.ops,
        profiles=case.profiles,
        reuse=_engine_key(runtime, case, options),
        shares_timings=options.reuse,
        weights_folder=DATA_ROOT if in_worker and not _as_one_file(case, options) else None,
        external_weights=case.model_bytes > _MOST_BYTES_IN_ONE_FILE,
        in_order=bool(options.decoding or (options.in_order and case.earlier)),
        runs=options.runs,
        verbose=in_worker and _log.isEnabledFor(logging.DEBUG),
    )


def _engine_key(runtime: Runtime, case: Case, options: RunOptions) -> str:
    """One engine takes all the shapes of its profile."""
    if options.fresh or not (options.reuse or options.keeps_engine):
        return ""
    fixed = case.replace(feeds={name: feed for name, feed in case.feeds.items() if name not in case.profiles})
    return hashlib.sha1(
        f"{runtime} {options.reuse} {(fixed if case.profiles else case).build_key}".encode()
    ).hexdigest()


def _as_one_file(case: Case, options: RunOptions) -> bool:
    """Whether the runtime gets the weights with the model, and not by their places in other files.

    A measurement loads as a bundle does, since weights that are mapped cost another amount than those that are parsed.
    """
    if options.purpose is Purpose.MEASURE or WINDOWS:  # There, a driver may lack the links that it needs.
        return case.model_bytes <= _MOST_MEASURED_BYTES or not case.lies_below_root
    return False


def message_of(tensor: Tensor) -> TensorMessage:
    message = TensorMessage(dtype=tensor.dtype, shape=tensor.shape)
    if tensor.dtype in PACKED_BITS:
        message["bits"] = PACKED_BITS[tensor.dtype]
    if tensor.span:
        message["path"], message["offset"], message["length"] = tensor.span
    elif tensor.dtype == TensorProto.STRING:
        message["strings"] = [text.decode(errors="replace") for text in tensor.proto.string_data]
    else:
        message["data"] = base64.b64encode(tensor.raw()).decode()
    return message


def tensor_of(value: TensorMessage, path: Path) -> Tensor:
    if "strings" in value:
        strings = [text.encode() for text in value["strings"]]
        return Tensor(TensorProto(data_type=TensorProto.STRING, dims=value["shape"], string_data=strings))
    return Tensor.at(value["dtype"], tuple(value["shape"]), Span(str(path), value["offset"], value["length"]))

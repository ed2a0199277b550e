"""Run the runtimes' jobs on a Ray cluster. No file system is shared: weights are sent, once to each machine."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto

from reducer.base.errors import ReducerError
from reducer.graph.tensor import Span, refer, span_of
from reducer.graph.weights import model_tensors
from reducer.sandbox.executor import ClusterLost, Executor, Job
from reducer.sandbox.launch import Launch
from reducer.sandbox.process import Unavailable
from reducer.sandbox.remote import RemoteExecutor
from reducer.sandbox.reply import Reply
from reducer.sandbox.worker.protocol import TensorMessage

_START_SECONDS = 120
_MOST_JOBS_EACH = 8
_MAY_DIFFER = ("installation", "python")


@dataclass
class _Machine:
    store: str = ""
    sent: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(eq=False)
class _Actor:
    handle: Any
    machine: _Machine
    slots: int
    load: int = 0


class ClusterExecutor(Executor):
    """onnx's tools and the user's check stay on this machine."""

    def __init__(self, scratch: Path, memory_limit: int | None, address: str, wants_gpu: bool) -> None:
        super().__init__(scratch, memory_limit)
        self._ray = _import_ray(address)
        self._connected = not self._ray.is_initialized()
        self._actors: list[_Actor] = []
        try:
            if self._connected:
                _connect(self._ray, address)
            self._start_actors(memory_limit, wants_gpu)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        if self._actors:
            self._ray.wait(
                [actor.handle.close.remote() for actor in self._actors], num_returns=len(self._actors), timeout=10
            )
        for actor in self._actors:
            self._ray.kill(actor.handle)
        if self._connected:
            self._ray.shutdown()

    @property
    def capacity(self) -> int:
        return sum(actor.slots for actor in self._actors)

    def builds_at_once(self, launch: Launch) -> int:
        return len(self._actors)

    def keep_spare(self, launch: Launch) -> None:
        """No machine is known to get the last job."""

    def warm(self, launch: Launch, count: int = 1) -> None:
        if not launch.driver:
            super().warm(launch, count)

    def versions(self, launch: Launch) -> dict[str, str]:
        if not launch.driver:
            return super().versions(launch)
        key = launch.key
        if key not in self._versions:
            asked = [(actor, actor.handle.versions.remote(launch)) for actor in list(self._actors)]
            answers = [answer for actor, future in asked if (answer := self._await(actor, future)) is not None]
            failed = next((answer for answer in answers if isinstance(answer, Exception)), None)
            kinds = {", ".join(f"{k} {v}" for k, v in a.items() if k not in _MAY_DIFFER) for a in answers if not failed}
            if len(kinds) > 1:
                raise ReducerError(
                    f"the cluster mixes GPUs or releases, which may not fail alike: {'; '.join(sorted(kinds))}"
                )
            self._versions[key] = (
                Unavailable(f"on the cluster, {failed or 'no machine is left'}")
                if failed or not answers
                else answers[0]
            )
        if isinstance(known := self._versions[key], Unavailable):
            raise known
        return known

    @contextlib.contextmanager
    def run(self, job: Job) -> Iterator[tuple[Reply, Path]]:
        if not job.launch.driver:
            with super().run(job) as local:
                yield local
            return
        number = next(self._numbers)
        output = self.scratch / f"output-{number}"

        def attempt(actor: _Actor) -> Any:
            future = actor.handle.run.remote(number, self._shipped(job, actor))
            while not self._ray.wait([future], timeout=0.05)[0]:
                if job.cancel.is_set() or self._closed:
                    actor.handle.cancel.remote(number)
                    break
            return future

        reply, data = self._anywhere(attempt)
        try:
            if data is not None:
                output.write_bytes(data)
            yield reply, output
        finally:
            output.unlink(missing_ok=True)

    def run_script(self, launch: Launch, folder: Path, timeout: float, warm: bool = False) -> Reply:
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        reply: Reply = self._anywhere(lambda actor: actor.handle.run_script.remote(launch, files, timeout))
        return reply

    def _start_actors(self, memory_limit: int | None, wants_gpu: bool) -> None:
        """One for each GPU, or where none is used, one for each machine."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes, run = [node for node in self._ray.nodes() if node["Alive"]], uuid.uuid4().hex[:12]
        use_gpus = wants_gpu and any(node["Resources"].get("GPU") for node in nodes)
        remote = self._ray.remote(RemoteExecutor)
        for node in nodes:
            cores, machine = int(node["Resources"].get("CPU", 0)), _Machine()
            count = int(node["Resources"].get("GPU", 0)) if use_gpus else min(cores, 1)
            for _ in range(count):
                slots = max(1, min(4 if use_gpus else _MOST_JOBS_EACH, cores // count))
                handle = remote.options(
                    num_cpus=0,
                    num_gpus=int(use_gpus),
                    max_concurrency=4 * _MOST_JOBS_EACH,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                ).remote(f"onnx-reduce-{run}-{node['NodeID'][:8]}", memory_limit)
                self._actors.append(_Actor(handle, machine, slots))
        try:
            stores = self._ray.get([actor.handle.store.remote() for actor in self._actors], timeout=_START_SECONDS)
        except self._ray.exceptions.RayError as error:
            raise ReducerError(
                f"the cluster cannot start our workers; are its GPUs in use? {str(error)[:300]}"
            ) from None
        for actor, store in zip(self._actors, stores, strict=True):
            actor.machine.store = store

    def _anywhere(self, submit: Callable[[_Actor], Any]) -> Any:
        """Do it on the least busy actor. If that machine is lost, do it again on another."""
        while True:
            with self._lock:
                if not self._actors:
                    raise ClusterLost("the cluster has no machine left; the same command resumes")
                actor = min(self._actors, key=lambda actor: actor.load / actor.slots)
                actor.load += 1
            try:
                answer = self._await(actor, submit(actor))
            finally:
                with self._lock:
                    actor.load -= 1
            if isinstance(answer, Exception):
                raise answer
            if answer is not None:
                return answer

    def _await(self, actor: _Actor, future: Any) -> Any:
        try:
            return self._ray.get(future)
        except self._ray.exceptions.RayTaskError as error:
            raise ReducerError(f"a machine of the cluster failed: {error.cause}") from None
        except self._ray.exceptions.RayError:
            with self._lock:
                self._actors = [other for other in self._actors if other is not actor]
            return None

    def _shipped(self, job: Job, actor: _Actor) -> dict[str, Any]:
        """The job, referring to that machine's copies."""
        model = ModelProto.FromString(job.model)
        for tensor in model_tensors(model):
            if span := span_of(tensor):
                refer(tensor, self._copy_of(span, actor))
        request = job.request.copy()
        request["feeds"] = {name: self._shipped_feed(feed, actor) for name, feed in request["feeds"].items()}
        return {
            "launch": job.launch,
            "request": request,
            "model": model.SerializeToString(),
            "weight": job.weight,
            "timeout": job.timeout,
            "fresh": job.fresh,
            "work": job.work,
            "weights_beside": job.weights_beside,
        }

    def _shipped_feed(self, feed: TensorMessage, actor: _Actor) -> TensorMessage:
        if "path" not in feed:
            return feed
        copy = self._copy_of(Span(feed["path"], feed["offset"], feed["length"]), actor)
        return {**feed, "path": copy.path, "offset": copy.offset}

    def _copy_of(self, span: Span, actor: _Actor) -> Span:
        name, machine = hashlib.sha1(repr((span, os.stat(span.path).st_mtime_ns)).encode()).hexdigest(), actor.machine
        with machine.lock:
            if name not in machine.sent:
                offset = 0
                for chunk in span.chunks():
                    self._await(actor, actor.handle.put.remote(name, offset, chunk))
                    offset += len(chunk)
                if actor in self._actors:
                    machine.sent.add(name)
        return Span(f"{machine.store}/{name}", 0, span.length)


def _import_ray(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local" or address.startswith(("127.", "localhost:")):
        # Despite its name, this is what keeps Ray from swapping loopback for the machine's outer address.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise ReducerError("--ray needs Ray; the 'ray' extra of onnx-reducer installs it") from None
    return ray


def _connect(ray: Any, address: str) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        options |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    else:
        options["runtime_env"] = {
            "py_modules": [sys.modules["reducer"]]
        }  # Its machines need only Ray, numpy and the runtime.
        host, _, port = address.removeprefix("ray://").rpartition(":")
        try:
            if port.isdigit():  # Ray itself would keep trying for many minutes.
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise ReducerError(f"no Ray cluster answers at {address}: {error}") from None
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ReducerError(f"cannot use the Ray cluster at {address}: {str(error)[:300]}") from None

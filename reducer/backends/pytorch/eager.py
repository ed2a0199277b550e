"""The user's module in eager mode, which is the truth, and experiments that show what an export cannot record of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from ...sandbox.worker.exports import OWN, Finding, Program
from .escapes import Escapes
from .example import Example, flat_outputs
from .places import Places
from .recording import Recorder, address
from .state import Key, Snapshot

Feeds = Mapping[str, Any]
_FLAGS = (
    (torch.onnx, "is_in_onnx_export"), (torch.jit, "is_tracing"),
    (torch.compiler, "is_compiling"), (torch.compiler, "is_exporting"),
)  # fmt: skip
_MOST_TRIED_KEYS = 8


def _switch_tf32_off() -> None:
    """The module is the truth, and by default a GPU rounds its convolutions.

    The flags are not restored, since PyTorch refuses to read them once a script has used its newer ones.
    """
    for owner in (torch.backends, torch.backends.cudnn):
        if hasattr(owner, "fp32_precision"):
            owner.fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")


@contextlib.contextmanager
def plainly(seed: int = 0) -> Iterator[None]:
    """The fast path of nn.Transformer is left out, as in an export. It gives other values for padded tokens."""
    _switch_tf32_off()
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


class Eager:
    def __init__(self, model: Any, example: Example, in_eval: bool) -> None:
        """With `in_eval`, it runs in evaluation mode whatever its own is, as TorchScript exports it."""
        self.model, self.example, self.places, self.state = model, example, Places(model), Snapshot(model)
        self._in_eval = in_eval

    def call(self, values: Sequence[Any]) -> list[Any]:
        if self._in_eval:
            self.model.eval()
        args, kwargs = self.example.arguments(values)
        return flat_outputs(self.model(*args, **kwargs))

    def run(self, feeds: Feeds, restores: bool = True, seed: int = 0) -> list[Any]:
        if restores:
            self.state.restore()
        with plainly(seed):
            return [x.clone() if torch.is_tensor(x) else x for x in self.call(self.example.fed(feeds))]

    def record(self, feeds: Feeds, tracks_sizes: bool = False, restores: bool = True) -> tuple[Recorder, Program]:
        if restores:
            self.state.restore()
        with plainly():
            recorder = Recorder(self.places, values := self.example.fed(feeds), tracks_sizes)
            with recorder.recording():
                outputs = self.call(values)
            return recorder, recorder.program(outputs)

    def escapes(self, feeds: Feeds) -> list[Finding]:
        """Where a value leaves the graph, and is another one than for the example."""
        return self._traced({}, Escapes(self.places))[0].differing(self._traced(feeds, Escapes(self.places))[0])

    def frozen(self, feeds: Feeds, places: Collection[str]) -> list[Any]:
        """The outputs if the values that leave the graph at these places were the example's."""
        return self._traced(feeds, Escapes(self.places, self._traced({}, Escapes(self.places))[0], places))[1]

    def unsteady(self, feeds: Feeds) -> list[Finding]:
        """Why the same inputs do not always give the same outputs. Random numbers that torch draws are no reason."""
        first = self.run(feeds)
        changed = self.state.changed()
        if not agree(first, self.run(feeds, seed=1)):
            if not agree(first, self.run(feeds)):
                return _found(_first_difference(self.record(feeds)[0], self.record(feeds)[0]), "varies")
            if place := _dropping(self.record(feeds)[0]):
                return _found(place, "dropout")
        if not any(name != "training" for _, name in changed) or agree(first, self._after_example(feeds)):
            return []
        tried = self.state.changed()[:_MOST_TRIED_KEYS]
        key = next((key for key in tried if agree(first, self._after_example(feeds, key))), None)
        return _found(self._writer_of([key] if key else tried, feeds), "state")

    def other_path(self, feeds: Feeds) -> list[Finding]:
        """Where the calls begin to differ while it is exported, or else from those that the example leads to."""
        usual, recorded = self.run(feeds), self.record(feeds)[0]
        with contextlib.suppress(Exception), contextlib.ExitStack() as patches:  # It may need a real tracer there.
            for home, flag in (each for each in _FLAGS if hasattr(*each)):
                patches.enter_context(mock.patch.object(home, flag, lambda: True))
            if not agree(usual, self.run(feeds)):
                return _found(_first_difference(self.record(feeds)[0], recorded), "exporting")
        steps = [
            [*zip(each.places, (call["function"] for call in each.calls))] for each in (recorded, self.record({})[0])
        ]
        parted = (ours or theirs for ours, theirs in itertools.zip_longest(*steps) if ours != theirs)
        return _found(step[0], "varies") if (step := next(parted, None)) and not step[1].startswith(OWN) else []

    def _traced(self, feeds: Feeds, escapes: Escapes) -> tuple[Escapes, list[Any]]:
        self.state.restore()
        with plainly():
            return escapes, escapes.run(self.model, self.call, self.example.fed(feeds))

    def _after_example(self, feeds: Feeds, restored: Key | None = None) -> list[Any]:
        self.run({})
        self.run({}, restores=False)
        if restored:
            self.state.restore(only=restored)
        return self.run(feeds, restores=False)

    def _writer_of(self, keys: Sequence[Key], feeds: Feeds) -> str:
        assigned, assign = {}, torch.nn.Module.__setattr__

        def noting(module: Any, name: str, value: Any) -> None:
            assigned[id(module), name] = self.places.here()
            assign(module, name, value)

        with mock.patch.object(torch.nn.Module, "__setattr__", noting):
            first = self.record(feeds)[0]
        held = ((key, value) for key in keys if torch.is_tensor(value := self.state.value(key)))
        assigned.update({key: first.written[address(x)][1] for key, x in held if address(x) in first.written})
        found = next(filter(None, map(assigned.get, keys)), "")
        return found or _first_difference(self.record(feeds, restores=False)[0], first)


def _found(place: str, what: Any) -> list[Finding]:
    return [Finding(place=place, what=what, of_sizes=False)]


def agree(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """A GPU may sum in another order each time."""

    def close(one: Any, other: Any) -> bool:
        one, other = torch.as_tensor(one), torch.as_tensor(other)
        if one.shape != other.shape or not one.is_floating_point() or one.dtype != other.dtype:
            return one.dtype == other.dtype and bool(torch.equal(one, other))
        share = torch.finfo(one.dtype).eps ** 0.5 if one.is_cuda else 16 * torch.finfo(one.dtype).eps
        size = float(one.nan_to_num(0, 0, 0).abs().max()) if one.numel() else 0.0
        return bool(torch.allclose(one, other, 0, share * size, equal_nan=True))

    return len(ours) == len(theirs) and all(map(close, ours, theirs))


def _dropping(recorder: Recorder) -> str:
    for call, place in zip(recorder.calls, recorder.places):
        flags = [each for each in (*call["args"], *call["kwargs"].values()) if isinstance(each, bool)]
        if "dropout" in call["function"] and flags[:1] == [True] and call["kwargs"].get("p") != 0:
            return place
    return ""


def _first_difference(ours: Recorder, theirs: Recorder) -> str:
    """The place of the first call with another function, other numbers or another constant."""
    for place, call, other in zip(ours.places, ours.calls, theirs.calls):
        constants = [name for name in call["inputs"] if name in ours.constants and name in theirs.constants]
        values = ([each.constants[name] for name in constants] for each in (ours, theirs))
        is_own = call["function"].startswith(OWN) and other["function"].startswith(OWN)
        if call != ({**other, "function": call["function"]} if is_own else other) or not agree(*values):
            return place
    longer = max(ours, theirs, key=lambda each: len(each.calls))
    return "".join(longer.places[min(len(ours.calls), len(theirs.calls)) :][:1])

"""The inputs of a decoder's first step: the user's prompt, an empty cache, and what an encoder makes of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reducer.base.errors import ReducerError
from reducer.base.patterns import listed
from reducer.graph.case import Case
from reducer.graph.load import load_model
from reducer.graph.tensor import Array, Shape, numpy_type
from reducer.graph.types import dims_of, element_type
from reducer.inputs.files import match_name
from reducer.inputs.fit import fit_inputs
from reducer.inputs.generate import Recipe, generate_inputs
from reducer.inputs.shapes import parse_shapes, split_sizes
from reducer.inputs.text import Tokenizer, special_tokens
from reducer.sandbox.worker.protocol import Decoding
from reducer.session.generation.ports import encoded_input, plan_decoding, token_input
from reducer.session.samples import given_samples, load_case, with_inputs
from reducer.session.session import Session, default_timeout
from reducer.subjects import references
from reducer.subjects.runs import RunOptions

_GENERATED_TOKENS = 8
_DECODER_FILE = re.compile(r"decoder(_with_past)?_model(_merged)?")


@dataclass(frozen=True)
class Prompt:
    case: Case  # With the first step's inputs.
    plan: Decoding
    tokenizer: Tokenizer | None
    ends: list[int]  # The tokens that end a text. The loop goes on after them.
    is_generated: bool
    encoder: Path | None = None  # If one was run.


def load_prompts(session: Session, source: Any) -> list[Prompt]:
    """One for each sample. A sample needs only the inputs that the user cares about."""
    settings, runtime, note = session.settings, session.subject.runtime, session.progress.note
    case = load_case(source, settings, runtime, session.store)
    plan = plan_decoding(case, settings.generate or 1, settings.cache)
    files = [Path(each) for each in (settings.original, source) if isinstance(each, (str, os.PathLike))]
    folders = [*(file.parent for file in files), *([Path(settings.tokenizer)] if settings.tokenizer else [])]
    tokenizer = Tokenizer(settings.tokenizer) if settings.tokenizer else Tokenizer.beside(folders)
    if settings.prompt is not None and not tokenizer:
        raise ReducerError("--prompt needs --tokenizer, since there is no tokenizer.json beside the model")
    path = _encoder_file(session, case, files)
    encoder = Case.of(load_model(path, session.store, [])) if path else None
    readable = case.replace(inputs={**(encoder.free_inputs if encoder else {}), **case.inputs})
    maker = _FirstStep(session, case, plan, tokenizer, encoder, path, folders)
    samples = given_samples(readable, settings, runtime, note, session.subject.versions) or [("the inputs", {})]
    return [
        maker.of(where, {match_name(n, readable.inputs) or n: v for n, v in given.items()}) for where, given in samples
    ]


def _encoder_file(session: Session, case: Case, decoders: list[Path]) -> Path | None:
    named = session.settings.encoder
    if not encoded_input(case):
        if named is not None:
            raise ReducerError(
                f"--encoder: the model takes no encoder's output; its inputs are {listed(case.free_inputs)}"
            )
        return None
    beside = (each.with_name(_DECODER_FILE.sub("encoder_model", each.name)) for each in decoders)
    return Path(named) if named else next((each for each in beside if each not in decoders and each.is_file()), None)


@dataclass(frozen=True)
class _FirstStep:
    session: Session
    case: Case
    plan: Decoding
    tokenizer: Tokenizer | None
    encoder: Case | None
    encoder_file: Path | None
    folders: list[Path]  # In which a configuration may be.

    def of(self, where: str, given: Mapping[str, Any]) -> Prompt:
        case, plan, session, text = self.case, self.plan, self.session, self.session.settings.prompt
        known = case.inputs.keys() | (self.encoder.inputs.keys() if self.encoder else set())
        if unknown := given.keys() - known:
            raise ReducerError(
                f"{where}: the model has no input {listed(sorted(unknown))}; it has {listed(case.free_inputs)}"
            )
        arrays, encoder = dict(given), None
        is_generated = text is None and not given
        if (encoded := encoded_input(case)) and encoded not in arrays and self.encoder:
            arrays, encoder = self._encoded(self.encoder, encoded, arrays, text), self.encoder_file
            text = None if token_input(self.encoder) else text
        elif text is not None and "decoder" in plan["tokens"] and "input_ids" in case.free_inputs:
            arrays["input_ids"], text = self._tokens(text, True), None  # One graph holds the encoder too.
        if text is not None and plan["tokens"] in arrays:
            raise ReducerError(f"both --prompt and {where} give '{plan['tokens']}'; drop one")
        tokens = self._first_tokens(arrays, text)
        if (dims_of(case.inputs[plan["tokens"]].type) or [0, 0])[1] == 1:  # The prompt is fed token by token.
            forced = tokens[:, 1:].T.tolist()
            plan, tokens = {**plan, "forced": forced, "steps": plan["steps"] + len(forced)}, tokens[:, :1]
        arrays = self._completed({**arrays, plan["tokens"]: tokens})
        first = with_inputs(case, session.settings, session.store, fit_inputs(arrays, case, where), arrays)
        return Prompt(first, plan, self.tokenizer, special_tokens(self.folders, "eos_token_id"), is_generated, encoder)

    def _tokens(self, text: str, with_special_tokens: bool) -> Array:
        assert self.tokenizer
        if not (tokens := self.tokenizer.encode(text, with_special_tokens)):
            raise ReducerError("--prompt gives no token")
        return np.array([tokens])

    def _first_tokens(self, arrays: Mapping[str, Any], text: str | None) -> Array:
        name = self.plan["tokens"]
        has_encoder = "decoder" in name or any("encoder" in each for each in self.case.free_inputs)
        if name in arrays:
            return np.atleast_2d(arrays[name])
        if text is not None:
            return self._tokens(text, not has_encoder)
        batch = next((len(value) for value in arrays.values() if np.ndim(value) > 1), 1)
        if has_encoder:
            return np.full((batch, 1), next(iter(special_tokens(self.folders, "decoder_start_token_id")), 0))
        shape = self._shapes(self.case).get(name, (batch, _GENERATED_TOKENS))
        return self._generated(self.case, {name: shape})[name]

    def _encoded(self, encoder: Case, name: str, given: dict[str, Any], text: str | None) -> dict[str, Any]:
        """The decoder's inputs, with the encoder's output in place of the encoder's inputs."""
        session, own = self.session, {n: np.asarray(value) for n, value in given.items() if n in encoder.inputs}
        if text is not None and (tokens := token_input(encoder)):
            own[tokens] = self._tokens(text, True)
        made = self._generated(encoder, {n: value.shape for n, value in own.items()})
        arrays = fit_inputs({**made, **own}, encoder, "the encoder's inputs")
        encoder = encoder.replace(feeds={n: session.store.put(value) for n, value in arrays.items()})
        session.progress.begin("running the encoder")
        options = RunOptions(session.settings.timeout or default_timeout(encoder, None))
        runs = list(references.attempts(session.executor, session.runtimes.trusted, encoder, options))
        if not (runs and runs[-1].executed):
            raise ReducerError(
                f"the encoder {self.encoder_file} does not run: {runs[0].problem if runs else 'there is no reference'}"
            )
        masks = [value for n, value in arrays.items() if "mask" in n]
        found = {n: masks[0] for n in self.case.free_inputs if masks and "encoder" in n and "mask" in n}
        found[name] = runs[-1].outputs[next(iter(encoder.outputs))].array()
        return {**found, **{n: value for n, value in given.items() if n not in encoder.inputs}}

    def _completed(self, given: dict[str, Any]) -> dict[str, Any]:
        case, plan = self.case, self.plan
        batch, new = given[plan["tokens"]].shape
        shapes = {name: np.shape(value) for name, value in given.items()}
        arrays = self._generated(case, shapes)
        axes = {name: self._growing_axis(name) for name in plan["caches"]}
        own = (name for name in plan["caches"] if name in given and "encoder" not in name)
        past = next((shapes[name][axis] for name in own if (axis := axes[name]) is not None), 0)
        for name, axis in axes.items():
            shape = [0 if at == axis else size for at, size in enumerate(arrays[name].shape)]
            arrays[name] = np.zeros(shape, arrays[name].dtype)
        for name in plan["masks"]:
            length = arrays[name].shape[1] if name in plan["fixed"] else past + new
            arrays[name] = np.broadcast_to(np.arange(length) < past + new, (batch, length))
        for name in (*plan["positions"], *plan["repeated"]):
            values = np.arange(past, past + new) * (name in plan["positions"])
            arrays[name] = np.broadcast_to(values, (*arrays[name].shape[:-1], new))
        arrays |= {name: np.full(arrays[name].shape, past > 0) for name in plan["switches"]}
        typed = {
            n: a.astype(numpy_type(element_type(case.inputs[n].type))) for n, a in arrays.items() if n in case.inputs
        }
        return {**arrays, **typed, **given}

    def _growing_axis(self, name: str) -> int | None:
        """None for a cache of a fixed size."""
        dims = dims_of(self.case.inputs[name].type) or []
        free = [
            at for at, dim in enumerate(dims) if at and not isinstance(dim, int) and "batch" not in str(dim).lower()
        ]
        return next((at for at in free if re.search("(?i)past|seq|len", str(dims[at]))), free[-1] if free else None)

    def _shapes(self, case: Case) -> dict[str, Shape]:
        return parse_shapes(split_sizes(self.session.settings.shapes, case)[0], case) if case is self.case else {}

    def _generated(self, case: Case, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        settings = self.session.settings
        sizes = split_sizes(settings.shapes, case)[1] if case is self.case else {}
        return generate_inputs(case, settings.seed, {**self._shapes(case), **shapes}, Recipe(), sizes=sizes)

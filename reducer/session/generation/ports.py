"""What each input and output of a decoder is for. Exporters agree on few names, so their types and ranks count too."""

from __future__ import annotations

import re
from collections.abc import Iterable

from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.base.patterns import listed, matching, wildcard
from reducer.graph.caches import cache_pairs, is_named_as_cache, may_be_state
from reducer.graph.case import Case
from reducer.graph.tensor import FLOATS
from reducer.graph.types import dims_of, element_type
from reducer.sandbox.worker.protocol import Decoding

_OF_THE_ENCODER = re.compile(r"(?i)encoder|cross")
_POSITIONS, _REPEATED = re.compile(r"(?i)position|pos_ids"), re.compile(r"(?i)token_type|segment")
_HOW = "name the pairs like --cache 'past_key_values.*=present.*', where * stands for the same text on both sides"


def plan_decoding(case: Case, steps: int, pairs: str | None) -> Decoding:
    """`pairs` is the text of --cache. Raises if the model is no decoder, or if its cache cannot be paired."""
    if not (tokens := token_input(case)):
        raise ReducerError(
            f"--generate needs a decoder that takes tokens, as integers of the shape [batch, length]; "
            f"the model's inputs are {listed(case.free_inputs) or 'none'}"
        )
    caches = _paired(case, pairs)
    # A graph that holds an encoder too marks the decoder's inputs, and a decoder alone marks the encoder's.
    own = [n for n in case.free_inputs if not _OF_THE_ENCODER.search(n) and ("decoder" in n or "decoder" not in tokens)]
    masks = [name for name in own if "mask" in name.lower()]
    if odd := [name for name in masks if _rank(case, name) != 2]:
        raise ReducerError(f"--generate can extend only a mask of the shape [batch, length], which '{odd[0]}' is not")
    logits = _logits(case, caches.values())
    left = [name for name in case.outputs if name != logits and name not in caches.values()]
    states = (name for name in own if name not in caches and may_be_state(case, name))
    if unpaired := [name for name in states if is_named_as_cache(case, name) or (left and not caches)]:
        raise ReducerError(
            f"--generate cannot tell which output continues the input {listed(unpaired)}; {_HOW}. "
            f"The outputs that are left are {listed(left) or 'none'}"
        )
    return Decoding(
        steps=steps,
        tokens=tokens,
        logits=logits,
        caches=caches,
        masks=masks,
        fixed=[name for name in masks if isinstance((dims_of(case.inputs[name].type) or [None])[-1], int)],
        positions=[name for name in own if _POSITIONS.search(name) and _is_integer(case, name)],
        repeated=[name for name in own if _REPEATED.search(name)],
        switches=[name for name in case.free_inputs if "use_cache" in name or "use_past" in name],
        forced=[],
    )


def token_input(case: Case) -> str | None:
    found = [
        name
        for name in case.free_inputs
        if _is_integer(case, name) and _rank(case, name) == 2 and "mask" not in name.lower()
        if not (_POSITIONS.search(name) or _REPEATED.search(name) or _OF_THE_ENCODER.search(name))
    ]
    return max(found, key=lambda name: ("decoder" in name, "input_ids" in name), default=None)


def encoded_input(case: Case) -> str | None:
    """The input that takes an encoder's output."""
    names = (name for name in case.free_inputs if re.search("(?i)encoder.*(hidden|output)", name))
    return next((name for name in names if element_type(case.inputs[name].type) in FLOATS), None)


def _paired(case: Case, pairs: str | None) -> dict[str, str]:
    named: dict[str, str] = {}
    for pair in pairs.split(",") if pairs is not None else ():
        past, _, present = (side.strip() for side in pair.partition("="))
        if not (past and present) or past.count("*") != present.count("*"):
            raise ReducerError(f"cannot read --cache '{pair}'; {_HOW}")
        for name in matching(past, case.free_inputs, "--cache", "input"):
            found = wildcard(past).fullmatch(name)
            parts = zip(present.split("*"), [*(found.groups() if found else ()), ""], strict=False)
            named[name] = "".join(fixed + filled for fixed, filled in parts)
            if named[name] not in case.outputs and _OF_THE_ENCODER.search(name):
                del named[name]
            elif named[name] not in case.outputs:
                raise ReducerError(f"--cache: the model has no output '{named[name]}'; it has {listed(case.outputs)}")
    return {name: output for name, output in cache_pairs(case).items() if output not in named.values()} | named


def _logits(case: Case, caches: Iterable[str]) -> str:
    taken = set(caches)
    floats = [name for name, value in case.outputs.items() if element_type(value.type) in FLOATS and name not in taken]
    scores = [name for name in floats if len(dims_of(case.outputs[name].type) or [0, 0]) in (2, 3)]
    if not (found := [name for name in scores if "logit" in name.lower()] or scores) or "hidden" in found[0].lower():
        raise ReducerError(
            "--generate needs an output with a score for each token, of the shape [batch, length, vocabulary]; "
            f"the model's outputs are {listed(case.outputs)}"
        )
    return found[0]


def _rank(case: Case, name: str) -> int:
    return len(dims_of(case.inputs[name].type) or ())


def _is_integer(case: Case, name: str) -> bool:
    return element_type(case.inputs[name].type) in (TensorProto.INT32, TensorProto.INT64)

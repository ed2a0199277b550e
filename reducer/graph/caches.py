"""Which outputs of a decoder are the next step's inputs: its cache of keys and values, or any other state."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.tensor import FLOATS
from reducer.graph.types import dims_of, element_type

# Exporters name the two ends of a cache alike, but for these words.
_ENDS = re.compile(r"past_key_values?|present_key_values?|past|present|input|output|new|next|updated|\b(?:in|out)\b")
_CACHE_NAME = re.compile(r"(?i)past|cache|kv")
_KEEPS_DATA = frozenset({"Cast", "Identity"})
_APPENDS = frozenset({"Concat", "ScatterND", "ScatterElements", "TensorScatter"})
# For each fused operator, the position of the output that continues each input.
_FUSED = {
    ("com.microsoft", "GroupQueryAttention"): {3: 1, 4: 2},
    ("com.microsoft", "MultiHeadAttention"): {6: 1, 7: 2},
    ("com.microsoft", "Attention"): {4: 1},
    ("", "Attention"): {4: 1, 5: 2},
}


def cache_pairs(case: Case) -> dict[str, str]:
    """For each input that an output continues, that output. Their names tell, or else the nodes between them."""
    if "cache pairs" not in case.memo:
        inputs = [name for name in case.free_inputs if may_be_state(case, name)]
        found = _by_name(inputs, case.outputs)
        for name in inputs:
            if name not in found and (output := _continued_by(case, name)) and output not in found.values():
                found[name] = output
        case.memo["cache pairs"] = {name: found[name] for name in inputs if name in found}
    pairs: dict[str, str] = case.memo["cache pairs"]
    return pairs


def is_named_as_cache(case: Case, name: str) -> bool:
    return bool(_CACHE_NAME.search(name)) and may_be_state(case, name)


def may_be_state(case: Case, name: str) -> bool:
    kind = case.inputs[name].type
    return element_type(kind) in FLOATS and len(dims_of(kind) or ()) > 2 and "mask" not in name.lower()


def _by_name(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    def core(name: str) -> tuple[str, ...]:
        text = _ENDS.sub(" ", re.sub(r"(?<![a-z])(in|out)(?![a-z])", " ", name.lower()))
        return tuple(sorted(re.findall(r"[a-z]+|\d+", text)))

    cores = {name: core(name) for name in outputs}
    counts = Counter(cores.values())
    unique = {words: name for name, words in cores.items() if words and counts[words] == 1}
    found = {name: unique[core(name)] for name in inputs if core(name) in unique}
    taken = Counter(found.values())
    return {name: output for name, output in found.items() if taken[output] == 1}


def _continued_by(case: Case, name: str) -> str | None:
    reached = [(name, False)]
    for tensor, has_grown in reached:
        if has_grown and tensor in case.outputs:
            return tensor
        for node in case.index.consumers.get(tensor, ()):
            following = _following(node, tensor)
            if following and all(following != each for each, _ in reached):
                reached.append((following, has_grown or node.op not in _KEEPS_DATA))
    return None


def _following(node: Node, tensor: str) -> str:
    """The node's output that still holds this tensor's data at its start."""
    inputs, outputs = list(node.proto.input), list(node.proto.output)
    if tensor not in inputs:
        return ""
    ports = {0: 0} if node.op in _KEEPS_DATA | _APPENDS else _FUSED.get((node.proto.domain, node.op), {})
    at = ports.get(inputs.index(tensor), len(outputs))
    return str(outputs[at]) if at < len(outputs) else ""

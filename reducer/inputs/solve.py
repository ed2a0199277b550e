"""Choose sizes for the inputs' dynamic dimensions, so that the relations among them hold."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from reducer.graph.case import Case
from reducer.graph.tensor import Shape
from reducer.graph.types import dims_of, is_container
from reducer.inputs.decoder import Decoder, Size, find_decoder
from reducer.inputs.formulas import Formula

Guess = Callable[[str, int, int], int]  # A size from a dimension's name, its axis and the rank.
EVERY_OTHER = "*"  # In place of a dimension's name.
_UNNAMED = "\0"  # Starts the key of a dimension that has no name.
_LARGEST = 1 << 40


class _Relation(NamedTuple):
    symbols: frozenset[str]
    excess: Callable[[Mapping[str, int]], int]  # Zero where the relation holds.


def dimension_names(case: Case) -> list[str]:
    """The names that the inputs' dimensions have, and those within their formulas."""
    names = _symbols(_dims(case).values())
    inner = [name for formula in _formulas(names).values() for name in formula.symbols.values()]
    return [name for name in dict.fromkeys([*names, *inner]) if not name.startswith(_UNNAMED)]


def dynamic_sizes(case: Case, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The size that these shapes give each dynamic dimension, by a key that `solve_shapes` takes in `sizes`.

    One on which the inputs disagree is left out, and so is one that a formula gives.
    """
    found: dict[str, set[int]] = {}
    for name, dims in _dims(case).items():
        for dim, size in zip(dims, shapes.get(name, ()), strict=False):
            if isinstance(dim, str):
                found.setdefault(dim, set()).add(size)
    formulas = _formulas(found)
    return {dim: min(sizes) for dim, sizes in found.items() if len(sizes) == 1 and dim not in formulas}


def independent_sizes(case: Case, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The same, without the length of a decoder's mask, which follows from its cache and its new tokens."""
    decoder = find_decoder(case, _dims(case))
    implied = set(decoder.total).difference(decoder.new, decoder.past) if decoder else set()
    return {dim: size for dim, size in dynamic_sizes(case, shapes).items() if dim not in implied}


def shown_dimension(case: Case, key: str) -> str:
    """Its name or, if it has none, its place like `x[0]`."""
    places = (f"{name}[{dims.index(key)}]" for name, dims in _dims(case).items() if key in dims)
    return next(places) if key.startswith(_UNNAMED) else key


def cache_length(case: Case, shapes: Mapping[str, Shape]) -> int:
    """The number of tokens in a decoder's cache, or 0 for any other model."""
    decoder = find_decoder(case, _dims(case))
    sizes = dynamic_sizes(case, shapes)
    past = decoder.past[0] if decoder else 0
    return past if isinstance(past, int) else sizes.get(past, 0)


def solve_shapes(
    case: Case, shapes: Mapping[str, Shape], sizes: Mapping[str, int], guess: Guess, past: int | None
) -> dict[str, Shape]:
    """A shape for each free tensor input. What `shapes` and `sizes` neither give nor imply is guessed.

    `past` is the guess for the length of a decoder's cache; with None, no decoder is looked for.
    """
    dims = _dims(case)
    if (
        size := sizes.get(EVERY_OTHER)
    ) is not None:  # As a vendor's tool does it, with no regard for what the model needs.
        return {
            name: shapes.get(name) or tuple(sizes.get(dim, size) if isinstance(dim, str) else dim for dim in shape)
            for name, shape in dims.items()
        }
    known = {
        dim: size
        for name, shape in shapes.items()
        for dim, size in zip(dims.get(name, ()), shape, strict=False)
        if isinstance(dim, str)
    } | dict(sizes)
    formulas = _formulas(_symbols(dims.values()))
    guesses: dict[str, int] = {}
    for shape in dims.values():
        for axis, dim in enumerate(shape):
            if isinstance(dim, str):
                guesses.setdefault(dim, guess("" if dim.startswith(_UNNAMED) else dim.lower(), axis, len(shape)))
    for text, formula in formulas.items():
        for name in formula.symbols.values():
            guesses.setdefault(name, guesses[text])
    relations = [_equals_formula(text, formula) for text, formula in formulas.items()]
    cached: list[str] = []
    last: list[Size] = []
    if past is not None and (decoder := find_decoder(case, dims)):
        relations = [*_decoder_relations(decoder), *relations]
        cached = [dim for dim in _symbols([decoder.past]) if dim not in decoder.new]
        guesses |= dict.fromkeys(cached, past)
        last = [*cached, *(dim for dim in decoder.total if dim not in decoder.new)]
    # Guess the independent ones first, so that the others follow from them.
    for symbol in sorted(guesses, key=lambda dim: (dim in formulas, dim in last, dim in last and dim not in cached)):
        relations = _propagate(relations, known, cached)
        known.setdefault(symbol, guesses[symbol])
    return {
        name: shapes[name] if name in shapes else tuple(_size(dim, known) for dim in shape)
        for name, shape in dims.items()
    }


def _dims(case: Case) -> dict[str, list[Size]]:
    declared = {name: dims_of(value.type) for name, value in case.free_inputs.items() if not is_container(value.type)}
    return {
        name: [
            f"{_UNNAMED}{at} {axis}" if dim is None else dim
            for axis, dim in enumerate([None] if dims is None else dims)
        ]
        for at, (name, dims) in enumerate(declared.items())
    }


def _symbols(shapes: Iterable[Iterable[Size]]) -> list[str]:
    return list(dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str)))


def _formulas(names: Collection[str]) -> dict[str, Formula]:
    return {name: formula for name in names if (formula := Formula.parse(name, names))}


def _size(dim: Size, known: Mapping[str, int]) -> int:
    return dim if isinstance(dim, int) else known[dim]


def _equals_formula(text: str, formula: Formula) -> _Relation:
    return _Relation(frozenset([text, *formula.symbols.values()]), lambda known: known[text] - formula.value(known))


def _equals_sum(total: Size, *parts: Size) -> _Relation:
    return _Relation(
        frozenset(_symbols([(total, *parts)])),
        lambda known: _size(total, known) - sum(_size(part, known) for part in parts),
    )


def _decoder_relations(decoder: Decoder) -> list[_Relation]:
    groups = [_symbols([group]) for group in (decoder.batch, decoder.past, decoder.new, decoder.total)]
    equal = [_equals_sum(group[0], other) for group in groups for other in group[1:]]
    return [*equal, _equals_sum(decoder.total[0], decoder.past[0], decoder.new[0])]


def _propagate(relations: list[_Relation], known: dict[str, int], may_be_empty: Collection[str]) -> list[_Relation]:
    """Add to `known` all that follows from it, and return the relations that are still open."""
    while ready := next((each for each in relations if sum(s not in known for s in each.symbols) < 2), None):
        relations = [each for each in relations if each is not ready]
        for symbol in [s for s in ready.symbols if s not in known]:
            with contextlib.suppress(ValueError):  # The runtime will judge sizes that break a relation.
                known[symbol] = _root(ready, symbol, known, 0 if symbol in may_be_empty else 1)
    return relations


def _root(relation: _Relation, symbol: str, known: Mapping[str, int], least: int) -> int:
    """The smallest size that satisfies a monotone relation."""
    others = {name: known[name] for name in relation.symbols - {symbol}}

    def excess(size: int) -> int:
        return relation.excess({**others, symbol: size})

    sign = 1 if excess(_LARGEST) >= excess(least) else -1
    size = bisect.bisect_left(range(_LARGEST), 0, least, key=lambda size: sign * excess(size))
    if excess(size):
        raise ValueError(f"no size of {symbol} fits")
    return size

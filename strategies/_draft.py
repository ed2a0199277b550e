"""One node, drawn from its operator's schema.

The schema gives the types, which inputs and outputs are optional, the flags and the defaults. A recipe adds what it
cannot say: how shapes relate, and for which values the standard defines a result.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from strategies._builder import Builder
from strategies._disguises import disguised
from strategies._edges import MILD, RARE, STYLES, TAME, TYPES, draw, limits
from strategies._registry import Item, form, schema_at
from strategies._tensors import BOOL, F16, F32, I32, I64, Array, Bounds, Rejected, Shape, Value, input_range, type_name

RANKS = (1, 2, 3, 4)
ALL_RANKS = (0, 1, 2, 2, 3, 3, 4, 5)
_OPTIONAL = OpSchema.FormalParameterOption.Optional
_TYPE_NAMES = {type_name(dtype): dtype for dtype in TYPES}
_TURNS: dict[int, int] = {F32: 5, F16: 2, I64: 3, I32: 2}
_PAST_A_VECTOR = (9, 16, 17, 33, 67)  # Kernels treat the elements after the last full vector apart.


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Draft], object]
    types: Collection[int]
    lead: int | str
    menus: Mapping[str, Sequence[Any]]


RECIPES: dict[str, Recipe] = {}
SELDOM = 0.02  # The weight of what few runtimes run, and so would waste the graph around it.


def recipe(
    ops: str, types: Collection[int] = TYPES, lead: int | str = 0, weight: float = 0.25, **menus: Sequence[Any]
) -> Callable[[Item], Item]:
    """`types` narrows those of `lead`, an input's position or a type variable.

    A menu holds an attribute's values; a flag needs none. `weight` is for random graphs, as for a form.
    """

    def register(build: Any) -> Any:
        RECIPES.update(dict.fromkeys(ops.split(), Recipe(build, types, lead, menus)))
        form(ops, weight)(lambda g, op: build(Draft(g, op)))
        return build

    return register


class Turn(NamedTuple):
    """How many models of this operator came before, in the series with this seed."""

    seed: str
    number: int

    def choose(self, label: str, options: Sequence[Item]) -> Item:
        """Every option once in each `len(options)` turns, in a new order each time, so that labels mix freely."""
        cycle, at = divmod(self.number, len(options))
        return random.Random(f"{self.seed} {label} {cycle}").sample(options, len(options))[at]


class Signature(NamedTuple):
    """A schema as Python objects, which are much quicker to read."""

    inputs: dict[str, str]  # The type variable of each.
    optional: frozenset[str]
    outputs: dict[str, bool]  # Whether each is optional.
    types: dict[str, tuple[int, ...]]
    defaults: dict[str, Any]
    required: frozenset[str]
    flags: frozenset[str]


@functools.cache
def signature(op: str, opset: int) -> Signature:
    schema = schema_at(op, opset)
    if schema is None:
        raise Rejected
    allowed = {formal.type_str: [formal.type_str] for formal in schema.inputs}
    allowed |= {entry.type_param_str: list(entry.allowed_type_strs) for entry in schema.type_constraints}
    attributes = schema.attributes
    defaults = {name: _plain(entry.default_value) for name, entry in attributes.items()}
    return Signature(
        {formal.name: formal.type_str for formal in schema.inputs},
        frozenset(formal.name for formal in schema.inputs if formal.option == _OPTIONAL),
        {formal.name: formal.option == _OPTIONAL for formal in schema.outputs},
        {
            variable: tuple(dtype for name, dtype in _TYPE_NAMES.items() if any(name in text for text in texts))
            for variable, texts in allowed.items()
        },
        defaults,
        frozenset(name for name, entry in attributes.items() if entry.required),
        frozenset(name for name, value in defaults.items() if isinstance(value, int) and value in (0, 1)),
    )


def _plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute) if attribute.type else None
    return value.decode() if isinstance(value, bytes) else value


class Draft:
    """With a `turn`, choices go round their options and values may be extreme. Without, both suit any graph."""

    def __init__(self, g: Builder, op: str, turn: Turn | None = None) -> None:
        self.g, self.op, self.turn = g, op, turn
        self.recipe, self.signature = RECIPES[op], signature(op, g.opset)
        self._attributes: dict[str, Any] = {}
        self._bound: dict[str, int] = {}
        self._chosen: dict[str, Any] = {}
        lead = self.recipe.lead
        lead = lead if isinstance(lead, str) else [*self.signature.inputs.values(), *self.signature.types][lead]
        allowed = [t for t in self.signature.types[lead] if t in self.recipe.types and (op, t) not in g.rules.avoid]
        allowed = [t for t in allowed if t in g.rules.dtypes]
        follows = g.pool and g.pool[-1].dtype in allowed and (turn or g.pool[-1].dtype == F32 or g.chance(0.5))
        self.dtype = self._bound[lead] = g.pool[-1].dtype if follows else self.choose_type(lead, allowed)
        self.least, self.most = limits(self.dtype)
        self.style = self.choose("values", STYLES if turn and not g.pool else MILD)

    def choose(self, label: str, options: Sequence[Item]) -> Item:
        """The same label gives the same answer again."""
        if label not in self._chosen:
            turn = self.turn if len(options) > 1 else None
            self._chosen[label] = turn.choose(label, options) if turn else self.g.choice(options)
        chosen: Item = self._chosen[label]
        return chosen

    def sometimes(self, label: str, one_in: int = 2) -> bool:
        return self.choose(label, range(one_in)) == one_in - 1

    def choose_type(self, label: str, allowed: Collection[int]) -> int:
        """Common types get more turns, and all the rare ones share two.

        In a random graph one type that a runtime lacks would waste all the rest, so there float is the rule.
        """
        if not self.turn and F32 in allowed and not self.g.chance(0.1):
            return F32
        rare = [dtype for dtype in allowed if dtype in RARE]
        common = [dtype for dtype in allowed if dtype not in RARE for _ in range(_TURNS.get(dtype, 1))]
        return self.choose(label, common + [0] * min(2, len(rare))) or self.g.choice(rare)

    def type_of(self, name: str, among: Collection[int] = TYPES) -> int:
        """The type of an input, or of a type variable."""
        variable = self.signature.inputs.get(name, name)
        if variable not in self._bound:
            allowed = [dtype for dtype in self.signature.types[variable] if dtype in among]
            wanted = [dtype for dtype in allowed if dtype in self.g.rules.dtypes]
            self._bound[variable] = self.choose_type(variable, wanted or allowed)
        return self._bound[variable]

    def bind(self, name: str, dtype: int) -> None:
        self._bound.setdefault(self.signature.inputs.get(name, name), dtype)

    def require(self, condition: object) -> None:
        if not condition:
            raise Rejected

    def has(self, name: str) -> bool:
        """Whether this version has such an input or attribute."""
        return name in self.signature.inputs or name in self.signature.defaults

    def wants(self, name: str) -> bool:
        """Whether to give this input or attribute: always if it is required, and never if this version lacks it."""
        if name in self.signature.required or (name in self.signature.inputs and name not in self.signature.optional):
            return True
        return self.has(name) and self.sometimes(f"with {name}")

    def __getitem__(self, name: str) -> Any:
        """An attribute's value in effect, drawn from its menu. None if this version lacks it."""
        if name not in self.signature.defaults:
            return None
        if name not in self._attributes:
            flag = (0, 1, 1 - self.signature.defaults[name]) if name in self.signature.flags else ()
            menu = self.recipe.menus.get(name, flag)
            self._attributes[name] = self.choose(
                f"attribute {name}", [*[None] * (name not in self.signature.required), *menu]
            )
        return self.signature.defaults[name] if self._attributes[name] is None else self._attributes[name]

    def shape(self, ranks: Sequence[int] = ALL_RANKS, empty: bool = False) -> Shape:
        shape = [self.g.choice((2, 1, 3, 4, 5)) for _ in range(self.choose("rank", ranks))]
        kind = self.choose("sizes", ("small",) * 6 + ("long", "long", "ones", "empty" if empty else "small"))
        if shape and kind in ("long", "empty"):
            shape = [min(size, 3) for size in shape]
            at = self.g.choice((-1, *range(len(shape))))
            shape[at] = self.g.choice(_PAST_A_VECTOR[: 8 - len(shape)]) if kind == "long" else 0
        return (1,) * len(shape) if kind == "ones" else tuple(shape)

    def axis(self, rank: int, label: str = "axis") -> int:
        """Before opset 11, most operators do not say what a negative axis means."""
        return self.choose(label, range(-rank * (self.g.opset >= 11), rank))

    def axes(self, rank: int, count: int = 0) -> list[int]:
        """Some distinct axes, in any order."""
        chosen = self.g.rng.sample(range(rank), count or self.choose("axis count", (1, *range(1, rank + 1))))
        return [axis - rank * (self.g.opset >= 11 and self.g.chance(0.4)) for axis in chosen]

    def array(self, shape: Sequence[int], within: Bounds = TAME, of: str | None = None, style: str = "") -> Array:
        """Values of the leading type, or of the type of the input `of`."""
        return draw(self.g.noise, self.type_of(of) if of else self.dtype, tuple(shape), within, style or self.style)

    def cast(self, data: Array) -> Array:
        return data.astype(helper.tensor_dtype_to_np_dtype(self.dtype))

    def weights(self, *shape: int, of: str | None = None) -> Array:
        return self.array(shape, (-2, 2), of, "ties" if self.style == "ties" else "plain")

    def distinct(self, shape: Shape) -> Array:
        """Whole numbers with no ties, around zero if the type has a sign."""
        self.require(math.prod(shape) <= 120)
        return self.g.noise.permutation(math.prod(shape)).reshape(shape) - math.prod(shape) // 2 * (self.least < 0)

    def integers(self, shape: Sequence[int], low: int, high: int) -> Array:
        return np.asarray(self.g.noise.integers(low, high + 1, tuple(shape)))

    def tensor(
        self,
        ranks: Sequence[int] = ALL_RANKS,
        within: Bounds = TAME,
        empty: bool = False,
        fits: Callable[[Shape], bool] = lambda _: True,
    ) -> Value:
        """The leading operand: the latest result that suits, or else a new one."""

        def suits(shape: Shape) -> bool:
            return len(shape) in ranks and min(shape, default=1) >= (not empty) and fits(shape)

        if found := self._latest(within, suits):
            return found
        shape = self.shape(ranks, empty)
        self.require(fits(shape))
        return self.shaped(shape, within)

    def shaped(self, sizes: Sequence[int], within: Bounds) -> Value:
        """The leading operand, where it must have this shape."""
        shape = tuple(map(int, sizes))
        low, high = input_range(self.dtype)
        if self.g.feeds is None and within[0] <= low and high <= within[1]:
            return self.g.input(self.dtype, shape)
        return self.operand(self.array(shape, within), "data", leading=True)

    def _latest(self, within: Bounds, suits: Callable[[Shape], bool]) -> Value | None:
        low, high = max(within[0], -200), min(within[1], 200)
        found = (v for v in self.g.pool[::-1] if v.dtype == self.dtype and low <= v.low and v.high <= high)
        return next((value for value in found if suits(value.shape)), None)

    def operand(self, array: Array, label: str, leading: bool = False) -> Value:
        """An input of the graph, a constant, or with neighbours something computed from those."""
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        fed = self.g.feeds is not None and self.choose(f"{label} fed", range(8)) < (7 if leading else 3)

        def source(data: Array) -> Value:
            kind = helper.np_dtype_to_tensor_dtype(data.dtype)
            return self.g.fed(data, resizable=leading) if fed else self.g.constant(data, kind)

        if self.turn and self.g.neighbours and dtype not in RARE and self.g.chance(0.6 if leading else 0.15):
            return disguised(self.g, array, source)
        return source(array)

    def emit(
        self,
        *inputs: Any,
        peak: float | None = None,
        dims: Sequence[Shape] = (),
        outputs: int | Sequence[bool] | None = None,
        **named: Any,
    ) -> list[Value]:
        """Add the node. What is `named` becomes an attribute or an input as this version has it, or is left out.

        Results are no larger than `peak`, or by default than the operands. `dims` are their shapes, where inference
        cannot know them. `outputs` says how many or which; else the optional ones come and go.
        """
        formals = list(self.signature.inputs)
        given = [*inputs, *(named.get(name) for name in formals[len(inputs) :])]
        operands = [self._input(data, formals[min(at, len(formals) - 1)], at) for at, data in enumerate(given)]
        attributes = {name: self._attribute(name, named) for name in sorted(self.signature.defaults)}
        if outputs is None:
            present = [
                not optional or self.sometimes(f"with {name}") for name, optional in self.signature.outputs.items()
            ]
            outputs = present if any(present) else 1
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        return self._add(self.op, operands, attributes, wanted, peak, dims)

    def companion(self, op: str, *inputs: Value, dims: Shape | None = None, **attributes: Any) -> Value:
        """Another node, without which this operator cannot be used. It only moves elements."""
        return self._add(op, inputs, attributes, [True], None, [] if dims is None else [dims])[0]

    def _add(
        self,
        op: str,
        operands: Sequence[Value | None],
        attributes: Mapping[str, Any],
        outputs: Sequence[bool],
        peak: float | None,
        dims: Sequence[Shape],
    ) -> list[Value]:
        node, types = self.g.infer(op, outputs, operands, attributes)
        results = []
        for at, name in enumerate(node.output):
            if name:
                self.require(name in types)
                result = Value.of(name, types[name], dims[at] if at < len(dims) else None)
                low, high = _bounds(result.dtype, [value for value in operands if value], peak)
                results.append(replace(result, low=low, high=high))
        self.g.append(node, results)
        return results

    def _input(self, data: Any, formal: str, at: int) -> Value | None:
        if data is None or isinstance(data, Value):
            return data
        array = np.asarray(data).astype(helper.tensor_dtype_to_np_dtype(self.type_of(formal)))
        return self.operand(array, f"input {at}", leading=at == self.recipe.lead and array.ndim > 1)

    def _attribute(self, name: str, named: Mapping[str, Any]) -> Any:
        if name not in named:
            self[name]
            return self._attributes[name]
        value = named[name].tolist() if isinstance(named[name], np.ndarray | np.generic) else named[name]
        default = self.signature.defaults[name]
        return None if default is not None and value == default and self.g.chance(0.5) else value


def _bounds(dtype: int, operands: Sequence[Value], peak: float | None) -> Bounds:
    least, most = limits(dtype) if dtype in TYPES else (-math.inf, math.inf)
    if dtype == BOOL:
        return 0, 1
    if peak is not None:
        return max(least, -peak), min(most, peak)
    if alike := [value for value in operands if value.dtype == dtype]:
        return min(0, *(value.low for value in alike)), max(0, *(value.high for value in alike))
    return least, most

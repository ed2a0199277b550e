"""Words and numbers that could be in anyone's model, and so tell nothing about the user's."""

from __future__ import annotations

import builtins
import functools
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx.defs

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\da-zA-Z_]+|\d{6,}")
_EQUATION = re.compile(r"(?=.*(,|->|\.\.\.))[a-zA-Z.]{0,8}(,[a-zA-Z.]{0,8})*(->[a-zA-Z.]{0,8})?")
_MOST_WORDS = 3  # Of common words, this many may meet by chance.
_SLACK = 3e-7  # What float32 makes of a square.
_LOGS = [math.log(base) ** sign for base in (2, 10, 10_000) for sign in (1, -1)]
_PRIMES = [n for n in range(2, 32) if all(n % d for d in range(2, n))]


@functools.cache
def _public_text() -> str:
    """The standard's own text, and ours, from which every document in a bundle is made."""
    parts = [onnx.TensorProto.DESCRIPTOR.file.serialized_pb.decode("latin-1")]
    for schema in onnx.defs.get_all_schemas_with_history():
        parts += [schema.domain, schema.name, schema.doc or ""]
        parts += (f"{p.name} {p.description}" for p in (*schema.inputs, *schema.outputs))
        parts += (f"{a.name} {a.description}" for a in schema.attributes.values())
    ours = (path for path in Path(__file__).parents[2].rglob("*") if path.suffix in (".py", ".j2", ".css"))
    return "\n".join(dict.fromkeys([*parts, *(path.read_text(encoding="utf-8") for path in ours)]))


@functools.cache
def _distinct_pieces() -> str:
    return " ".join(set(_public_text().split()))


@functools.cache
def _public_words() -> frozenset[str]:
    return frozenset(map(str.lower, _WORD.findall(_distinct_pieces())))


@functools.cache
def _public_names() -> frozenset[str]:
    return frozenset([*re.findall(r"\w+", _distinct_pieces()), *dir(builtins), *dir(np), *dir(np.ndarray)])


def is_public_name(name: str) -> bool:
    """Whether the standard, Python, numpy or our own source has this very word."""
    return name in _public_names() or name.lower() in _public_words()


def is_ordinary_text(text: str) -> bool:
    if _EQUATION.fullmatch(text.replace(" ", "")):
        return True
    words = [word.lower() for word in _WORD.findall(text)]
    return (len(words) <= _MOST_WORDS and _public_words().issuperset(words)) or text in _public_text()


def is_ordinary_number(number: float) -> bool:
    """A short decimal, or what a formula makes of one, such as 1/6, 1/sqrt(48) or sqrt(2/pi). Training gives none."""
    size = abs(number)
    if isinstance(number, int):
        return size < 10**6 or _digits(size, 3, 0) or any(_is_product(int(size) + step) for step in (0, 1))
    if not 1e-37 < size < 3e38 or math.frexp(size)[0] * 2**11 % 1 == 0:  # Also all that 16 bits can hold.
        return True
    fraction = float(Fraction(size).limit_denominator(32))
    forms = (1 / size, size**2, size**-2, size / math.pi, size**2 * math.pi)
    return (
        _digits(size, 5, _SLACK / 4)
        or any(_digits(form, 3, _SLACK) for form in forms)
        or any(math.isclose(size, near, rel_tol=_SLACK) for near in (fraction, *_LOGS))
    )


def _digits(number: float, count: int, slack: float) -> bool:
    return math.isclose(number, float(f"{number:.{count}g}"), rel_tol=slack)


def _is_product(number: int) -> bool:
    """Of small factors, as sizes and the limits of types are."""
    for prime in _PRIMES:
        while number % prime == 0:
            number //= prime
    return number == 1

"""Products of matrices, in MatMul or in elementwise products and sums."""

from __future__ import annotations

import math
import string
from functools import partial, reduce

from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require

_MOST_TERMS = 1 << 26


def _gemm(w: Writer) -> list[str]:
    a, b, c = w.typed_inputs(3)
    alpha, beta = w.attribute("alpha", 1.0), w.attribute("beta", 1.0)
    a, b = (w.op("Transpose", x, perm=[1, 0]) if w.attribute(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    y = w.op("MatMul", a, b) if alpha == 1 else w.op("Mul", w.op("MatMul", a, b), alpha)
    return [w.op("Add", y, c if beta == 1 else w.op("Mul", c, beta)) if c and beta else y]


def _matmul(w: Writer) -> list[str]:
    """A vector becomes a matrix."""
    a, b = w.inputs(2)
    ranks = w.rank(a), w.rank(b)
    require(1 in ranks)
    sides = (w.along("Unsqueeze", x, [at]) if ranks[at] == 1 else x for at, x in enumerate((a, b)))
    return [w.along("Squeeze", w.op("MatMul", *sides), [at - 2 for at in (0, 1) if ranks[at] == 1])]


def _terms(w: Writer) -> tuple[list[str], str]:
    """The equation of an Einsum, with letters in place of an ellipsis, and with its result spelt out."""
    equation = w.text("equation", "").replace(" ", "")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    counts = [w.rank(name) - len(term.replace("...", "")) for name, term in zip(w.node.input, terms, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(counts)]
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    spelt = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, counts, strict=True)]
    return spelt, result.replace("...", spare) if arrow else spare + "".join(once)


def _einsum_spelt_out(w: Writer) -> list[str]:
    terms, result = _terms(w)
    require((equation := f"{','.join(terms)}->{result}") != w.text("equation", "").replace(" ", ""))
    return [w.op("Einsum", *w.node.input, equation=equation)]


def _einsum_by_broadcasting(w: Writer) -> list[str]:
    terms, result = _terms(w)
    letters = list(dict.fromkeys(result + "".join(terms)))
    sizes = {
        c: n
        for name, term in zip(w.node.input, terms, strict=True)
        for c, n in zip(term, w.sheet.dims(name) or (), strict=False)
    }
    require(all(len(set(term)) == len(term) for term in terms))
    require(math.prod(size for size in sizes.values() if isinstance(size, int)) <= _MOST_TERMS)
    factors = []
    for x, term in zip(w.node.input, terms, strict=True):
        x = w.op("Transpose", x, perm=[term.index(letter) for letter in letters if letter in term]) if term else x
        absent = [at for at, letter in enumerate(letters) if letter not in term]
        factors.append(w.along("Unsqueeze", x, absent) if absent else x)
    product, summed = reduce(partial(w.op, "Mul"), factors), list(range(len(result), len(letters)))
    return [w.along("ReduceSum", product, summed, keepdims=0) if summed else product]


SPELLINGS: dict[str, list[Rewrite]] = {
    "Gemm": [_gemm],
    "MatMul": [_matmul],
    "Einsum": [_einsum_spelt_out, _einsum_by_broadcasting],
}

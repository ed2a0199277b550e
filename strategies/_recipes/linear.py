"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from strategies._draft import SELDOM, Draft, recipe
from strategies._edges import ANY, REALS, WHOLE
from strategies._recipes.elementwise import partner, stretched
from strategies._tensors import Array, Shape

_EQUATIONS = (
    "ij,jk->ik", "ij,jk", "ji", "ij->ji", "ii->i", "ii", "...ii->...i", "i,i", "i,j->ij", "ij,j->i", "ij->", "ij->j",
    "bij,bjk->bik", "bij, bkj -> bki", "...ij,...jk->...ik", "...i,...i->...", "i...->...", "ij...,jk->k...i",
    "ij,ij->ij",
    "ij,jk,kl->il", "i,i,i->i", "bhqd,bhkd->bhqk", "ijk,ikl->lj", "iij->j", "Ab,bC->CA", "kj,ji", ",i->i", "ij,kl->",
)  # fmt: skip


SEVEN_BITS = (-64, 63)  # With weights of eight, some processors saturate the sum of two products.


def _factors(n: Draft) -> tuple[float, float]:
    """A sum of integers is exact however large, which shows a kernel that computes in floats."""
    return (-(n.most // 512), n.most // 512) if n.dtype in WHOLE and n.most > 2**30 else (-2, 2)


def _right(n: Draft, left: Shape) -> Shape:
    if n.sometimes("vector", 6):
        return left[-1:]
    return (*(partner(n, left[:-2]) if n.sometimes("batched") else ()), left[-1], n.g.choice((2, 1, 3, 4, 17)))


@recipe("MatMul")
def _matmul(n: Draft) -> None:
    a = n.tensor((1, 2, 2, 3, 4), _factors(n), empty=True)
    n.emit(a, n.weights(*_right(n, a.shape)), peak=2 * a.peak * a.shape[-1])


@recipe("Gemm", alpha=(0.0, 0.5, 2.0, -1.0), beta=(0.0, 0.5, 2.0, -1.0))
def _gemm(n: Draft) -> None:
    n.require(n.dtype in REALS or {n["alpha"], n["beta"]} <= {0, 1, 2})
    a = n.tensor((2,), _factors(n), empty=True)
    (rows, inner), columns = a.shape[:: -1 if n["transA"] else 1], n.g.size()
    b = n.weights(*(inner, columns)[:: -1 if n["transB"] else 1])
    n.emit(a, b, n.weights(*stretched(n, (rows, columns))) if n.wants("C") else None, peak=4 * a.peak * inner + 4)


@recipe("GroupedMatMul")
def _grouped(n: Draft) -> None:
    a, groups, columns = n.tensor((2,), (-2, 2)), n.g.size(), n.g.size()
    weights = n.weights(groups, *(a.shape[1], columns)[:: -1 if n["transB"] else 1])
    chosen = n.integers((a.shape[0], n.choose("selections", (1, 2, 0))), 0, groups - 1)
    n.emit(a, weights, chosen, n.weights(groups, columns) if n.wants("bias") else None, peak=4 * a.shape[1] + 2)


@recipe("Einsum")
def _einsum(n: Draft) -> None:
    equation = n.choose("equation", _EQUATIONS)
    sizes = {letter: [n.g.choice((2, 3, 1))] for letter in sorted(set(equation))}
    sizes["."] = [n.g.choice((2, 3)) for _ in range(n.g.choice((1, 0, 2)))]
    terms = equation.partition("->")[0].replace(" ", "").replace("...", ".").split(",")
    operands = [
        n.array([size for letter in term for size in sizes[letter]], (-1, 1) if n.most < 256 else (-2, 2))
        for term in terms
    ]
    most = np.einsum(equation, *(abs(operand.astype(float)) for operand in operands))
    n.emit(*operands, equation=equation, peak=float(np.max(most)), dims=[np.shape(most)])


@recipe("Det")
def _determinant(n: Draft) -> None:
    """A heavy diagonal keeps it well conditioned. Its rows are shuffled, so that they need pivoting."""
    size = n.choose("size", (1, 2, 3, 4))
    heavy = 4 * np.eye(size)[n.g.noise.permutation(size)]
    n.emit(n.weights(*n.shape((0, 1, 2)), size, size).astype(float) / 4 + heavy, peak=6**size)


def zero_points(n: Draft, name: str, shape: Shape) -> Array:
    return n.array(shape, (-64, 127), name, "large" if n.style == "large" else "plain")


def rescaling(n: Draft, shape: Shape) -> tuple[float, Array, float]:
    """Scales for the data, the weights and the result. They divide each sum by an odd number, so there are no ties."""
    return 0.5, n.integers(shape, 1, 2) / 4, n.choose("divisor", (1, 3, 21)) / 8


@recipe("MatMulInteger")
def _integer_product(n: Draft) -> None:
    a = n.tensor((2, 3), ANY)
    shape = _right(n, a.shape)
    per_column = len(shape) == 2 and n.sometimes("per column", 3)
    a_zero = zero_points(n, "A", ()) if n.wants("a_zero_point") else None
    b_zero = zero_points(n, "B", shape[1:] if per_column else ()) if n.wants("b_zero_point") else None
    n.emit(a, n.array(shape, SEVEN_BITS, "B"), a_zero, b_zero, peak=math.inf)


@recipe("QLinearMatMul", WHOLE, weight=SELDOM)
def _quantized_product(n: Draft) -> None:
    a = n.tensor((2, 3), ANY)
    shape = _right(n, a.shape)
    columns = shape[1:] if len(shape) == 2 and n.sometimes("per column", 3) else ()
    for name in ("b", "y_zero_point"):
        n.type_of(name, WHOLE)
    a_scale, b_scale, y_scale = rescaling(n, columns)
    b = n.array(shape, SEVEN_BITS, "b"), b_scale, zero_points(n, "b", columns)
    n.emit(a, a_scale, zero_points(n, "a", ()), *b, y_scale, zero_points(n, "y_zero_point", ()), peak=math.inf)

"""Strings and n-grams."""

from __future__ import annotations

import numpy as np

from strategies._draft import RANKS, SELDOM, Draft, recipe
from strategies._edges import STRING
from strategies._recipes.elementwise import partner


@recipe("StringConcat")
def _join(n: Draft) -> None:
    x = n.tensor()
    n.emit(x, n.array(partner(n, x.shape)))


@recipe("StringSplit", delimiter=(",", " ", "ab"), maxsplit=(1, 2))
def _split(n: Draft) -> None:
    """Into how many parts an empty string splits is open, and so are the spaces around the last part."""
    words = ("a", "a b", "b,a,,c", "cab ab,c", *[" a  b "] * bool(n["delimiter"] or not n["maxsplit"]))
    n.emit(n.g.noise.choice(np.array(words, object), n.shape(RANKS)))


@recipe("RegexFullMatch")
def _match(n: Draft) -> None:
    n.emit(n.tensor(empty=True), pattern=n.choose("pattern", ("a", "a.*", "[a-z]+", r"\d*", "(?i)a|ab", ".t.")))


@recipe("StringNormalizer", case_change_action=("NONE", "LOWER", "UPPER"), stopwords=(["a"], ["b", "Ab"]))
def _normalise(n: Draft) -> None:
    """Only ASCII, and a locale that every machine has. What is left of nothing but stop words is unclear."""
    shape = (*[1] * n.sometimes("row"), n.g.size())
    words = n.g.noise.choice(np.array(["a", "A", "b", "Ab", "ab"], object), shape)
    words.flat[n.g.choice(range(words.size))] = "Kept"
    n.emit(words, locale="C", dims=[(*shape[:-1], -1)])


@recipe("TfIdfVectorizer", mode=("TF", "IDF", "TFIDF"), max_skip_count=(0, 1, 2), weight=SELDOM)
def _count(n: Draft) -> None:
    tokens, pool = n.integers((*n.shape((0, 1)), 6), 1, 3), [1, 3, 1, 2, 3, 3]  # Two words, then two pairs.
    least, most = n.choose("lengths", ((1, 1), (1, 2), (2, 2)))
    text = n.dtype == STRING
    n.emit(
        tokens.astype(str) if text else tokens,
        min_gram_length=least,
        max_gram_length=most,
        ngram_counts=[0, 2],
        ngram_indexes=[0, 1, 2, 3] if (weighted := n.wants("weights")) else n.g.rng.sample(range(4), 4),
        pool_int64s=None if text else pool,
        pool_strings=list(map(str, pool)) if text else None,
        weights=[0.5, 2.0, 1.5, 0.25] if weighted and n["mode"] != "TF" else None,
        peak=40,
    )

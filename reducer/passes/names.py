"""Take names and metadata out. A failure, or the user's check, may depend on one, so these are tested too."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.edits.anonymise import Anonymise, Rename, Reorder, Strip, original_names
from reducer.graph.names import metadata_kinds
from reducer.passes.base import Context


def everything(context: Context) -> Iterator[Anonymise]:
    yield Anonymise()


def metadata(context: Context) -> Iterator[Strip]:
    yield from map(Strip, sorted(metadata_kinds(context.case.model())) or ["unknown fields"])


def order(context: Context) -> Iterator[Reorder]:
    yield Reorder()


def names(context: Context) -> Iterator[Rename]:
    yield from map(Rename, original_names(context.case))

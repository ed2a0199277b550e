"""What a reduction tells its display."""

from __future__ import annotations

from typing import Any


class Progress:
    """Silent. A display overrides what it wants to hear."""

    def started(self, runtime: str) -> None:
        """The runtime is chosen and works."""

    def exporting(self, name: str, exporter: str) -> None:
        """A script has reached the export of this model."""

    def failing(self, signature: str) -> None:
        """The original fails, and this is the failure to keep."""

    def generated(self, generation: Any) -> None:
        """A decoder fails under --generate. This is the record of its steps."""

    def begin(self, step: str) -> None:
        """A pass or another step begins."""

    def checked(self, total: int) -> None:
        """A check has ended."""

    def best(self, nodes: int, size: int) -> None:
        """The best case so far has this many nodes and bytes."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

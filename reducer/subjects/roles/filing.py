"""What an issue for a runtime's maintainers holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from reducer.subjects.roles.running import Running

if TYPE_CHECKING:
    from reducer.base.failure import Failure
    from reducer.graph.case import Case
    from reducer.graph.tensor import Tensor
    from reducer.subjects.runtime import Runtime


class Shown(NamedTuple):
    """A finished repro. Nothing in it is private."""

    case: Case
    graph: str
    failure: Failure
    fragments: Sequence[str] | None  # The pieces of an error's message that identify it.
    expected: Mapping[str, Tensor]


class Filing(Running):
    """By default the issue names the product, its release and the system, and no tracker."""

    tracker: str = ""  # The address at which its bugs are filed. It is shown, and never fetched.

    def commands(
        self, runtime: Runtime, case: Case, found: Mapping[str, str], shape_tensors: Sequence[str] | None
    ) -> list[str]:
        """More shell lines that show a failure. `found` has the versions, and `shape_tensors` is the driver's word."""
        return []

    def attachments(self, case: Case, found: Mapping[str, str]) -> Mapping[str, bytes]:
        """The files that those lines read, below `inputs/`."""
        return {}

    def page(self, runtime: Runtime, found: Mapping[str, str], shown: Shown) -> str | None:
        """The text of repro.html, for maintainers who work in a browser. It takes the place of the issue's snippet."""
        return None

    def title(self, found: Mapping[str, str]) -> str:
        """The product, for an issue's title. `found` is the report's environment."""
        return self.product

    def spoken(self, options: Mapping[str, str]) -> str:
        """The runtime with these options, for a reader who does not know our names. Empty to use our name."""
        settings = ", ".join(f"{key}={value}" if value else key for key, value in options.items())
        return "" if self.rewrites or self.runs_own_code else self.product + f" ({settings})" * bool(settings)

    def release(self, found: Mapping[str, str]) -> str:
        return next((found[module] for module in self.modules if module in found), "")

    def summary(self, found: Mapping[str, str]) -> str:
        """Its releases and its GPU, on one line."""
        releases = [f"{module} {found[module]}" for module in self.modules if module in found]
        return ", ".join([*releases, *filter(None, [found.get("gpu")])])

    def container(self) -> str:
        """The vendor's image that this process runs in, if it can tell."""
        return ""

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        """What its issue template asks for."""
        return [("Platform", found.get("system", "")), *system_fields(found), (self.product, self.release(found))]


def system_fields(found: Mapping[str, str]) -> list[tuple[str, str]]:
    return [("OS version", found.get("os", "")), ("Python", found.get("python", ""))]

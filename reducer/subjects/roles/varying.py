"""What `explain` and `workaround` may change in a runtime's options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from reducer.subjects.roles.running import Options

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case
    from reducer.graph.node import Node
    from reducer.subjects.runtime import Runtime


class Varying:
    """By default nothing is tried but dropping the user's own options."""

    lists_optimisers: bool = False  # It implements `optimisers` and `disabling`.

    def variations(self, case: Case) -> Iterable[Options]:
        """Changes of options for `explain` and `workaround` to try, least invasive first."""
        return ()

    def optimisers(self, log: str) -> Sequence[Sequence[str]]:
        """Lists of the optimisers that can be turned off, finest first, from the log of a run for that purpose."""
        return ()

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        return options

    def optimiser_family(self, name: str) -> str:
        """One name for an optimiser that is registered under several."""
        return name

    def sparing(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        """The case's options, changed so that it leaves these nodes as they are, if it can."""
        return None

    def leaving_out(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        """The case's options, changed so that the runtime itself runs these nodes on the CPU, if it can."""
        return None

    def loading_code(self, runtime: Runtime, profile: Mapping[str, Sequence[Sequence[int]]]) -> str:
        """The body of `load(path, outputs)`, for the script that runs a model in parts. Empty if there can be none.

        It returns a function from a dict of inputs to a list of the `outputs`, and may use `np`. `profile` has the min,
        opt and max shape of each input of a dynamic part.
        """
        return ""

    def other_conversions(self, converted: Case, samples: int) -> Iterable[Options]:
        """For a tool that may have made this model from its original: other settings that may lose less."""
        return ()

    def keeping_wide(self, options: Options, nodes: Sequence[Node], stored: Sequence[Node]) -> Options | None:
        """Options under which `nodes` compute in fp32, and `stored` keep their outputs so. None if it has no such."""
        return None

    def option_code(self, options: Options) -> list[str]:
        """How the user's own program sets these options."""
        return []

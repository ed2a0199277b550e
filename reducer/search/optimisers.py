"""Find the optimisers of ONNX Runtime that a failure needs."""

from __future__ import annotations

import re

from reducer.graph.case import Case
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import PASSES, outcome_of
from reducer.oracle.runs import run_case
from reducer.oracle.runtime_probe import RuntimeProbe
from reducer.oracle.user_probes import trivial_case
from reducer.oracle.verdict import RunOptions
from reducer.search.halving import minimise

# The log names each transformer, but not the rules inside the rule-based ones. Unknown names are ignored.
_RULES = (
    "EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination",
    "CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion",
    "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion",
    "ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion", "ClipQuantRewrite",
    "ReluQuantRewrite",
)  # fmt: skip
_MOST_ANSWERS = 3


def disabling(case: Case, names: list[str]) -> Case:
    return case.replace(
        options={**case.options, "disable": "+".join([*filter(None, [case.options.get("disable")]), *names])}
    )


def culprits(oracle: Oracle, case: Case) -> list[list[str]]:
    """Smallest sets of optimisers, any one of which it is enough to disable."""
    probe = oracle.probe
    if not isinstance(probe, RuntimeProbe) or probe.runtime.backend != "ort":
        return []
    verbose = probe.runtime.with_options({**case.options, "purpose": "list optimisers"})
    log = run_case(oracle.tracer.executor, verbose, trivial_case(case), RunOptions(oracle.tracer.timeout)).reply.log
    logged = list(dict.fromkeys(re.findall(r"GraphTransformer (\w+) modified", log)))
    found: list[list[str]] = []

    def cures(names: list[str]) -> bool:
        return outcome_of(oracle, disabling(case, names)) == PASSES

    for names in ([*(name for name in logged if "RuleBased" not in name), *_RULES], logged):
        while len(found) < _MOST_ANSWERS and cures(names):
            found.append(minimise(names, cures))
            names = [name for name in names if name not in found[-1]]
        if found:
            break
    return sorted(found, key=len)

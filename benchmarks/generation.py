"""How valid, finite, varied and quick the generated models are."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
import onnx
import onnx.reference

import strategies


def run_on_a_reference(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    """ONNX Runtime without optimisation or, where that lacks a kernel or a type, onnx's own evaluator."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.intra_op_num_threads = 1
    try:
        return list(ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False).run(None, feeds))
    except Exception:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(onnx.reference.ReferenceEvaluator(model).run(None, feeds))


def quality(count: int = 2000, nodes: int = 10, variants: bool = False) -> dict[str, Any]:
    seconds, valid, finite, ops, problems = 0.0, 0, 0, set[str](), Counter[str]()
    for seed in range(count):
        start = time.perf_counter()
        drawn = strategies.variant(0, seed, nodes) if variants else strategies.sample(seed, nodes)
        seconds += time.perf_counter() - start
        if drawn is None:
            problems[f"{seed}: no model"] += 1
            continue
        ops.update(node.op_type for node in drawn[0].graph.node)
        try:
            onnx.checker.check_model(drawn[0], full_check=True)
            outputs = run_on_a_reference(*drawn)
        except Exception as error:
            problems[f"{seed}: {str(error)[:200]}"] += 1
            continue
        valid += 1
        finite += all(a.dtype.kind in "OU" or np.isfinite(a.astype(float)).all() for a in map(np.asarray, outputs))
    return {
        "valid": valid / count,
        "finite": finite / count,
        "milliseconds": 1000 * seconds / count,
        "operators": len(ops),
        "problems": list(problems),
    }


def schema_coverage(count: int = 12000) -> dict[str, Any]:
    """For each kind of thing in onnx's schemas: how many there are, and those that no one-node variant has."""
    seen: set[tuple[str, ...]] = set()
    for drawn in filter(None, (strategies.variant(0, number) for number in range(count))):
        opset = drawn[0].opset_import[0].version
        for node in drawn[0].graph.node:
            op, schema = node.op_type, onnx.defs.get_schema(node.op_type, opset)
            seen |= {("operators", op), ("versions", op, str(schema.since_version))}
            seen |= {("attributes", op, attribute.name) for attribute in node.attribute}
            seen |= {
                ("inputs", op, formal.name) for formal, name in zip(schema.inputs, node.input, strict=False) if name
            }
            seen |= {
                ("outputs", op, formal.name) for formal, name in zip(schema.outputs, node.output, strict=False) if name
            }
    every: set[tuple[str, ...]] = set()
    for op in {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}:
        for schema in (onnx.defs.get_schema(op, opset) for opset in strategies.OPSETS if onnx.defs.has(op, opset)):
            if not schema.deprecated:
                every |= {("operators", op), ("versions", op, str(schema.since_version))}
                every |= {("attributes", op, name) for name in schema.attributes}
                every |= {("inputs", op, formal.name) for formal in schema.inputs}
                every |= {("outputs", op, formal.name) for formal in schema.outputs}
    return {
        kind: {"all": total, "missing": sorted(" ".join(item[1:]) for item in every - seen if item[0] == kind)}
        for kind, total in Counter(item[0] for item in every).items()
    }

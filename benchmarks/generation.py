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


def quality(count: int = 2000, nodes: int = 10) -> dict[str, Any]:
    seconds, valid, finite, ops, problems = 0.0, 0, 0, set[str](), Counter[str]()
    for seed in range(count):
        start = time.perf_counter()
        drawn = strategies.sample(seed, nodes)
        seconds += time.perf_counter() - start
        assert drawn
        ops.update(node.op_type for node in drawn[0].graph.node)
        try:
            onnx.checker.check_model(drawn[0], full_check=True)
            outputs = run_on_a_reference(*drawn)
        except Exception as error:
            problems[f"{seed}: {str(error)[:200]}"] += 1
            continue
        valid += 1
        finite += all(np.isfinite(np.asarray(output).astype(float)).all() for output in outputs)
    return {
        "valid": valid / count,
        "finite": finite / count,
        "milliseconds": 1000 * seconds / count,
        "operators": len(ops),
        "problems": list(problems),
    }

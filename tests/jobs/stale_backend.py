"""A runtime with planted faults, which need an earlier run. It has ONNX's backend interface."""

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class Softsign(OpRun):
    """Keeps the buffer of its first run, which later inputs may not fit."""

    def _run(self, x):
        self.rows = getattr(self, "rows", len(x))
        if len(x) > self.rows:
            raise RuntimeError("the scratch buffer is too small")
        return (x / (1 + abs(x)),)


class Neg(OpRun):
    """After a run of three rows, it gives that run's first row once more."""

    def _run(self, x):
        y, stale = -x, getattr(self, "stale", None)
        self.stale = y[0].copy() if len(x) == 3 else None
        return (y if stale is None else np.concatenate([stale[None], y[1:]]),)


class Prepared:
    def __init__(self, model):
        self.session = ReferenceEvaluator(model, new_ops=[Softsign, Neg])
        weights = {weight.name for weight in model.graph.initializer}
        self.names = [value.name for value in model.graph.input if value.name not in weights]

    def run(self, inputs):
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))


def prepare(model, device):
    return Prepared(model)

"""Hypothesis strategies for valid ONNX graphs. This package stands alone: it never imports `reducer`."""

from strategies.graphs import models

__all__ = ["models"]

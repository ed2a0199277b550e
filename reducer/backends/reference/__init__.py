"""onnx's own evaluator: slow, but it needs no runtime and knows types that the CPU provider lacks."""

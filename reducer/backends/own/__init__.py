"""A runtime that the user brings: a Python file, or a module with ONNX's backend interface."""

"""onnxruntime-web, in a browser."""

"""What the references and onnx's own tools say about a model: its values, its types and its validity."""

"""OpenVINO, through its own reader of ONNX files."""

"""One folder for each runtime. Each registers in the entry point group `onnx_reducer.backends`."""

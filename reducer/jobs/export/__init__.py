"""Start from a PyTorch export script, or from a module, and end at the line of Python."""

"""The commands, for a PyTorch export script or a module."""

"""No runtime: what those that use CUDA share."""

"""The immutable case: its index, its tensors, loading and saving. Nothing here edits or runs a model."""

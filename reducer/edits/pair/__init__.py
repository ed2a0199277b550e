"""Edits of a converted model and its original in step. None may make a difference that the conversion did not."""

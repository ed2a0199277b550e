"""The files that a reduction hands over."""

"""Find a small change that makes the whole model work."""

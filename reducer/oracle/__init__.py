"""Decides whether a candidate fails in the same way as the original."""

"""Shrink a failing model, and write a verified bundle."""

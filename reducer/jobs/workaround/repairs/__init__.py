"""Repairs for what exporters get wrong. Each returns the changed model, or None if it finds nothing of its kind."""

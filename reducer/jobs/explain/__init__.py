"""Show what triggers the failure of a repro."""

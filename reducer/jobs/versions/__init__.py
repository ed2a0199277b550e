"""Find the releases that broke and fixed a repro."""

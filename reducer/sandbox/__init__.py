"""Worker processes and their limits. This isolates crashes; it is no security boundary."""

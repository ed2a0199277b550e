"""Find the fewest nodes to keep in the original precision."""

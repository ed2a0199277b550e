"""The parts of a backend. Each has a default for everything but the product's name and its driver."""

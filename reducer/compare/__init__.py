"""Whether two sets of outputs agree, and within what tolerance."""

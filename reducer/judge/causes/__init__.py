"""Whose fault a failure is. Each module holds the experiments for one or two causes."""

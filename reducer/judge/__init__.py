"""Whether each step is faithful, whether a faithful result is of use, and whose fault a failure is."""

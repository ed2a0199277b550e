"""Every change to a case, as plain data with `apply`. Nothing here runs a model."""

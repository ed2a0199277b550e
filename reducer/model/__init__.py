"""Cases, and the edits that make smaller ones. Nothing here runs a model."""

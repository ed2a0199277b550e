"""Input values: read from the files that users have, or generated."""

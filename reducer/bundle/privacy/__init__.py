"""Keep what is the user's out of the zip, and say what remains."""

"""The one driver that tries edits, and its memory."""

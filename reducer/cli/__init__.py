"""Arguments and display. The work is done elsewhere."""

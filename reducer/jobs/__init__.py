"""One module or folder for each command, and in `setup` what they share."""

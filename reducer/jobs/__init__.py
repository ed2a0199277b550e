"""One module or folder for each command, and in `common` what they share."""

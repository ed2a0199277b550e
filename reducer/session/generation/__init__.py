"""`--generate`: run a decoder for many steps, and find the one from which a reduction starts."""

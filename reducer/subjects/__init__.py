"""What is judged: a model on a runtime, the user's command or the user's function."""

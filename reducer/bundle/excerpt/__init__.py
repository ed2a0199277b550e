"""Cut a driver down to what one repro needs, so that the script runs the very code that the worker ran."""

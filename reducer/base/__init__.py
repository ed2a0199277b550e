"""What every other package needs: errors, failures, units, safe writes and progress events."""

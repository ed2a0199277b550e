"""Real runtime failures, the hosts that bury them, and a judge that shares no code with the reducer."""

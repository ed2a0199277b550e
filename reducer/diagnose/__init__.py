"""After the repro: what triggers it, how to ship today, and which release broke it."""

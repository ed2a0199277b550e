"""Campaigns: draw models from `strategies`, judge them with the oracle, and reduce what fails."""

"""Putting quarantined rows through today's gate and steps, and adding those that pass."""

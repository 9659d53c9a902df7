"""Serving: a few rows go through the fitted steps as Python values, on the calling thread."""

"""Expressions over dense arrays, whose row blocks the workers read, compute and write."""

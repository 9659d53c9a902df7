"""A whole pipeline as library calls: its plan, and its four stages."""

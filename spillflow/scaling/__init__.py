"""Scaling studies: timing a pipeline on several counts of GPUs, and what follows from the times."""

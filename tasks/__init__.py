"""Prefect tasks, one for each stage. They call the library."""

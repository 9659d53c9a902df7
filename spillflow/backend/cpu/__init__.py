"""The CPU backend, on pyarrow."""

"""The pipeline file: its models, and how it is loaded."""

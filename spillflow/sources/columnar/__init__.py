"""Formats that carry their own schema: Parquet, ORC and Arrow."""

"""Iceberg tables, whose metadata `pyiceberg` reads. It is imported only for such a table."""

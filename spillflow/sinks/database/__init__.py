"""An output that is a table in SQLite or PostgreSQL, written through ADBC."""

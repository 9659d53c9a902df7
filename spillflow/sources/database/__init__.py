"""Tables and queries of SQLite and PostgreSQL, read through ADBC."""

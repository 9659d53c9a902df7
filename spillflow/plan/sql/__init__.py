"""The SQL front end: sqlglot parses a query, and these modules lower it onto the plan's nodes."""

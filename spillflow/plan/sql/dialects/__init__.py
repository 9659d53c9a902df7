"""Other dialects. sqlglot translates them, after our rules where it would change the meaning."""

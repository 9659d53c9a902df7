"""`mode: merge` and `mode: history`: matching keys, and rewriting only their files."""

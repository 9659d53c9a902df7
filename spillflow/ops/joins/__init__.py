"""How two tables are joined: the condition, the work on one partition, and what moves where."""

"""How rows become groups: the calls in SQL, each kind's partial results, and what moves where."""

"""What `merge` and `history` should make of rows, worked out with dicts. `op` is D to delete."""

import itertools


def merged(rows, keys=("id",), order_by="t"):
    best = {}

    def rank(row):
        return (row[order_by] is not None, row[order_by] or 0) if order_by else 0

    for row in rows:
        key = tuple(row[name] for name in keys)
        if key not in best or rank(row) >= rank(best[key]):
            best[key] = row
    return [row for row in best.values() if row["op"] != "D"]


def history(rows, keys=("id",), order_by="t"):
    events = {(tuple(row[name] for name in keys), row[order_by]): row for row in rows}
    states = []
    for (key, start), (other, end) in itertools.pairwise([*sorted(events), (None, None)]):
        if (row := events[key, start])["op"] != "D":
            states.append({**row, "valid_from": start, "valid_to": end if other == key else None})
    return states


def canonical(rows):
    """For comparing, in any order of rows and columns, where an absent column is null."""
    return sorted(repr(sorted((k, v) for k, v in row.items() if v is not None)) for row in rows)

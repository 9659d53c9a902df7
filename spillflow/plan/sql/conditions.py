"""Conditions in the form in which the most of them can move."""

from sqlglot import exp

from spillflow.ops.conditions import all_of, any_of, conjuncts, disjuncts, without_parentheses
from spillflow.plan.terms import Term, fingerprint, template

_SAME = "a IS NOT DISTINCT FROM b"  # Within a row such as (a, b), null equals null.


def simplified(condition: Term) -> list[Term]:
    """Its conjuncts, with what all branches of an OR share, such as a join's keys, taken out."""
    return [each for part in conjuncts(condition) for each in _factored(part)]


def _factored(part: Term) -> list[Term]:
    sides = [without_parentheses(part.args.get(name)) for name in ("this", "expression")]
    rows = [side.expressions for side in sides if isinstance(side, exp.Tuple)]
    if isinstance(part, exp.EQ) and len(rows) == 2 and len(rows[0]) == len(rows[1]):
        return [template(_SAME, a=one, b=other) for one, other in zip(*rows, strict=True)]
    if not isinstance(part, exp.Or):
        return [part]
    branches = [{fingerprint(each): each for each in conjuncts(b)} for b in disjuncts(part)]
    common = {mark: each for mark, each in branches[0].items() if all(mark in b for b in branches)}
    if not common:
        return [part]
    rests = [[each for mark, each in branch.items() if mark not in common] for branch in branches]
    return [*common.values(), *([any_of(map(all_of, rests))] if all(rests) else [])]

"""A query on its own, as the front end of a plan."""

from dataclasses import dataclass
from typing import Any

from spillflow.plan.builder import by_name, side_tables
from spillflow.plan.nodes import Project, content_id
from spillflow.plan.plan import Params, Plan, Sources
from spillflow.plan.sql.query import lower_statement
from spillflow.plan.sql.statement import parse_statement


@dataclass(frozen=True)
class Query:
    """It reads side sources only, by their names."""

    text: str
    dialect: str

    def plan(self, sources: Sources, params: Params, fitting: bool = True) -> Plan:
        """The plan for those sources."""
        statement = parse_statement(self.text, self.dialect)
        result = lower_statement(statement, side_tables(sources), content_id(self.to_json()), 0)
        return Plan(self, sources, Project((result,), by_name(result.sources)), [], [], fitting)

    def to_json(self) -> dict[str, Any]:
        """The recipe as saved state would hold it."""
        return {"query": self.text, "dialect": self.dialect}

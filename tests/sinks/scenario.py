"""A pipeline from any kind of source to any kind of sink, and the rows that it should give.

The source is a log of events. For `changes` it is the table that those events lead to.
"""

import itertools

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable, write_deltalake

from tests.databases import Scratch
from tests.project import Project
from tests.sinks.keyed_model import canonical, history, merged
from tests.sinks.support import read_delta
from tests.sources import iceberg_tables

DATABASES = ("sqlite", "postgresql")


class Scenario:
    def __init__(self, root, server, source, sink, mode):
        self.root, self.source, self.sink, self.mode = root, source, sink, mode
        self.project, self.data = Project(root), root / "data"
        self.events, self.columns = [], {"id": "bigint", "t": "bigint", "op": "text", "k": "text"}
        self.numbers, self.iceberg = itertools.count(1), None
        self.shop, self.target = (
            server if kind == "postgresql" else Scratch(f"sqlite:///{root}/{name}.db")
            for kind, name in ((source, "shop"), (sink, "target"))
        )
        if server is not None:
            server.execute("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        self.project.sections |= {"source": self._source(), "export": self._export()}
        self.project.configure(validate={"profile": False})

    def _source(self):
        if self.source not in DATABASES:
            return {"path": "data", "changes": self.source == "changes"}
        self.shop.execute("CREATE TABLE log (id bigint, t bigint, op text, k text, seq bigint)")
        self.columns["seq"] = "bigint"
        return {"database": self.shop.key, "table": "log", "cursor": "seq"}

    def _export(self):
        export = {"path": "out", "format": self.sink, "partition_by": ["k"], "keep_versions": 99}
        if self.sink in DATABASES:
            export = {"database": self.target.key, "table": "t"}
        if self.source == "changes":
            export |= {"keys": ["id"], "delete_when": "_change_type = 'delete'"}
        elif self.mode != "append":
            export |= {"keys": ["id"], "order_by": "t", "delete_when": "op = 'D'"}
        return {**export, "mode": self.mode, "new_columns": "add"}

    def event(self, id, lateness, op, k):
        """No two have the same time, and several in a row tie in the cursor `seq`."""
        number = next(self.numbers)
        values = {"id": id, "t": (number - lateness) * 1000 + number, "op": op, "k": k}
        values["seq"] = number // 4
        return {name: values.get(name, number) for name in self.columns}

    def again(self, event):
        """The same event, delivered once more."""
        return event | ({"seq": next(self.numbers) // 4} if "seq" in event else {})

    def add_column(self):
        name = f"c{len(self.columns)}"
        self.columns[name] = "bigint"
        if self.source in DATABASES:
            self.shop.execute(f"ALTER TABLE log ADD COLUMN {name} bigint")

    def deliver(self, events):
        self.events += events
        schema = [(n, pa.string() if t == "text" else pa.int64()) for n, t in self.columns.items()]
        rows = pa.Table.from_pylist(events, pa.schema(schema))
        if self.source == "files":
            self.project.add(
                f"{len(self.events):05}", **dict(zip(rows.column_names, rows, strict=True))
            )
        elif self.source in DATABASES:
            with self.shop.database.connect(writing=True) as session:
                session.insert("log", rows)
        elif self.source == "delta":
            write_deltalake(self.data, rows, mode="append", schema_mode="merge")
        elif self.source == "changes":
            self._change(rows)
        elif self.iceberg is None:
            self.iceberg = iceberg_tables.write_iceberg(self.data, rows)
        else:
            self.iceberg.update_schema().union_by_name(rows.schema).commit()
            self.iceberg.append(rows)

    def _change(self, rows):
        recorded = {"configuration": {"delta.enableChangeDataFeed": "true"}}
        write_deltalake(self.data, rows[:0], mode="append", schema_mode="merge", **recorded)
        last = {row["id"]: row for row in rows.to_pylist()}
        changes = pa.Table.from_pylist(list(last.values()), rows.schema)
        merger = DeltaTable(self.data).merge(changes, "s.id = t.id", "s", "t")
        merger.when_matched_delete("s.op = 'D'").when_matched_update_all()
        merger.when_not_matched_insert_all("s.op != 'D'").execute()

    def compact_source(self):
        if self.source in ("delta", "changes"):
            DeltaTable(self.data).optimize.compact()
        elif self.source == "iceberg":
            iceberg_tables.compact(self.iceberg)

    def expected(self, count):
        """The output after that many events."""
        events = self.events[:count]
        if self.source == "changes":
            return canonical(merged(events, order_by=None))
        return canonical({"append": list, "merge": merged, "history": history}[self.mode](events))

    def found(self):
        """The output as another program reads it."""
        if self.sink in DATABASES:
            rows = self.target.records("t") if "t" in self.target.tables() else []
        elif self.sink == "delta":
            committed = any(self.project.output.glob("_delta_log/*.json"))
            rows = read_delta(self.project.output).to_pylist() if committed else []
        else:
            files = self.project.output.exists() and ds.dataset(
                self.project.output, partitioning="hive"
            )
            rows = files.to_table().to_pylist() if files else []
        return canonical({n: v for n, v in row.items() if not n.startswith("_")} for row in rows)

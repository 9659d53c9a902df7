"""A folder of pipelines: raw -> clean -> mart, and `other`, which stands alone."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

AT_MOST_9 = {
    "type": "expect_column_values_to_be_between",
    "kwargs": {"column": "x", "max_value": 9},
}


class Folder:
    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)

    def pipeline(self, name, source, export=None, **sections):
        source = {"path": source} if isinstance(source, str) else source
        values = {"source": source, "export": export or {"path": f"out/{name}"}, **sections}
        (self.root / f"{name}.yaml").write_text(json.dumps(values, indent=1))
        return self

    def add(self, name, **columns):
        path = self.root / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        return self

    def column(self, output, name="x"):
        return pq.read_table(self.root / "out" / output)[name].to_pylist()

    def chain(self, **of_clean):
        self.pipeline("raw", "data", cluster={"gpus": 0}).pipeline("clean", "out/raw", **of_clean)
        return self.pipeline("mart", "out/clean").pipeline("other", "data")

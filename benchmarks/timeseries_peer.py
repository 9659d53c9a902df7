"""The job of timeseries.py in DuckDB: `timeseries_peer.py SOURCE OUTPUT`."""

import sys

import duckdb
from harness import timed_work

QUERY = """
    WITH names AS (
        SELECT name, row_number() OVER (ORDER BY count(*) DESC, name) + 2 AS code
        FROM series GROUP BY name
    ), ids AS (
        SELECT id, row_number() OVER (ORDER BY count(*) DESC, id) + 2 AS code
        FROM series GROUP BY id
    ), moments AS (
        SELECT avg(x) AS x_mean, stddev_samp(x) AS x_std, avg(y) AS y_mean, stddev_samp(y) AS y_std
        FROM series
    )
    SELECT timestamp, ids.code AS id, names.code AS name,
        (x - x_mean) / x_std AS x, (y - y_mean) / y_std AS y, label
    FROM series JOIN names USING (name) JOIN ids USING (id) CROSS JOIN moments
    ORDER BY random()
"""

if __name__ == "__main__":
    source, output = sys.argv[1:]
    db = duckdb.connect()
    with timed_work():
        db.read_parquet(f"{source}/*.parquet").create_view("series")
        db.sql(QUERY).write_parquet(output, compression="snappy", per_thread_output=True)

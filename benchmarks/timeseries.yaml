# The job of NVTabular's multi-GPU example, with an expectation on each column that it transforms.
# timeseries.py sets the two paths.
name: timeseries
source: {path: timeseries}
validate:
  expectations:
    - {type: expect_column_values_to_not_be_null, kwargs: {column: name}}
    - {type: expect_column_values_to_not_be_null, kwargs: {column: id}}
    - {type: expect_column_values_to_be_between, kwargs: {column: x, min_value: -1, max_value: 1}}
    - {type: expect_column_values_to_be_between, kwargs: {column: y, min_value: -1, max_value: 1}}
transform:
  - {op: categorify, columns: [name, id]}
  - {op: normalize, columns: [x, y]}
export: {path: out/timeseries, shuffle_seed: 0}

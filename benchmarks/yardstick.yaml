# NVTabular's Criteo preprocessing, with an expectation on every column.
# yardstick.py sets the two paths.
name: yardstick
source: {path: clicks}
validate:
  expectations:
    - {type: expect_column_values_to_be_in_set, kwargs: {column: label, value_set: [0, 1]}}
    - type: expect_column_values_to_be_between
      kwargs: {column: "I*", min_value: -1, max_value: 1000000}
    - {type: expect_column_values_to_not_be_null, kwargs: {column: "C*", mostly: 0.9}}
transform:
  - {op: categorify, columns: ["C*"], dtype: int32}
  - {op: fill_missing, columns: ["I*"], fill_val: 0}
  - {op: clip, columns: ["I*"], min_value: 0}
  - {op: log, columns: ["I*"]}
  - {op: normalize, columns: ["I*"], out_dtype: float32}
export: {path: out/clicks}

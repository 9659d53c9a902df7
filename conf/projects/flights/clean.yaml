# One row for each flight that left. A flight that is delivered again replaces its earlier row.
source:
  path: "{{ var.lake }}/raw"
validate:
  on_failure: quarantine
  max_quarantined: 0.1
  expectations:
    - {type: expect_column_values_to_not_be_null, kwargs: {column: dep_time}}
    - {type: expect_column_values_to_be_between, kwargs: {column: distance, min_value: 1}}
transform:
  - {op: derive, expressions: {date: "make_date(year, month, day)"}}
  - op: select
    columns: [date, carrier, flight, origin, dest, hour, distance, dep_delay, arr_delay]
export:
  path: "{{ var.lake }}/clean"
  mode: merge
  keys: [date, carrier, flight, origin]

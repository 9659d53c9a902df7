# Features for predicting whether a flight will arrive late, as it leaves. delays.py trains on them.
name: delays
source: {path: ../../conf/data/nycflights13/flights_2013_01.parquet}

validate:
  on_failure: quarantine
  expectations:
    # A flight that never arrived has no label.
    - {type: expect_column_values_to_not_be_null, kwargs: {column: arr_delay}}

transform:
  - {op: derive, expressions: {late: "cast(arr_delay > 15 as float)"}}
  - {op: categorify, columns: [carrier, origin, dest, hour], dtype: int32}
  - {op: fill_missing, columns: [dep_delay], fill_val: 0}
  - {op: clip, columns: [dep_delay], min_value: 0}
  - {op: log, columns: [dep_delay, distance]}
  - {op: normalize, columns: [dep_delay, distance], out_dtype: float32}
  - {op: add_tags, columns: [late], tags: [target]}
  - {op: select, columns: [carrier, origin, dest, hour, dep_delay, distance, late]}

export: {path: ../../out/delays}

# A table to train on. Its history column uses only the days before each flight.
source:
  path: "{{ var.lake }}/clean"
transform:
  - op: derive
    expressions:
      route_delay: >-
        avg(arr_delay) OVER (PARTITION BY origin, dest ORDER BY date
                             RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND INTERVAL 1 DAY PRECEDING)
      is_late: arr_delay > 15
  - {op: dropna, columns: [is_late]}
  - {op: train_valid_split, time_column: date, valid_from: 2013-01-25}
  - {op: fill_missing, columns: [route_delay]}
  - {op: categorify, columns: [carrier, origin, dest]}
  - {op: normalize, columns: [distance, route_delay]}
  - {op: select, columns: [carrier, origin, dest, hour, distance, route_delay, is_late, split]}
export:
  path: "{{ var.lake }}/features"
  partition_by: [split]

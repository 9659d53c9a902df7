# Two tables for dashboards, from one read of the clean flights.
vars:
  late_after: 15  # minutes
source:
  path: "{{ var.lake }}/clean"
sources:
  airlines:
    path: ../../data/nycflights13/airlines.csv
    validate:
      expectations: [{type: expect_column_values_to_be_unique, kwargs: {column: carrier}}]
    transform:
      - {op: derive, expressions: {airline: "regexp_replace(name, ' (Inc|Co)\\.$', '')"}}
transform:
  - {op: derive, expressions: {is_late: arr_delay > $late_after}}
outputs:
  carriers:
    transform:
      - op: sql
        query: |
          SELECT airline, count(*) AS flights, avg(is_late::INT) AS late_share,
                 rank() OVER (ORDER BY avg(is_late::INT)) AS place
          FROM input JOIN airlines USING (carrier)
          GROUP BY airline
          ORDER BY place, airline
    validate:
      expectations:
        - type: expect_column_values_to_be_between
          kwargs: {column: late_share, min_value: 0, max_value: 1}
    export: {path: "{{ var.lake }}/marts/carriers"}
  routes:
    transform:
      - op: aggregate
        by: [origin, dest]
        aggregates: {flights: count(*), late: count_if(is_late), median_delay: median(arr_delay)}
    export: {path: "{{ var.lake }}/marts/routes"}

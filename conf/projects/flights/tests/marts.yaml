cases:
  - name: a flight is late after 15 minutes, and one that never arrived counts for neither
    pipeline: marts
    output: carriers
    given:
      source:
        - {carrier: AA, arr_delay: 15}
        - {carrier: AA, arr_delay: 16}
        - {carrier: AA, arr_delay: null}
        - {carrier: B6, arr_delay: -3}
      airlines:
        - {carrier: AA, name: American Airlines Inc.}
        - {carrier: B6, name: JetBlue Airways}
    expect:
      - {airline: JetBlue Airways, flights: 1, late_share: 0, place: 1}
      - {airline: American Airlines, flights: 3, late_share: 0.5, place: 2}

  - name: the limit is a variable
    pipeline: marts
    output: routes
    vars: {late_after: 60}
    given:
      source:
        - {origin: JFK, dest: LAX, arr_delay: 30}
        - {origin: JFK, dest: LAX, arr_delay: 90}
    expect:
      - {origin: JFK, dest: LAX, late: 1, median_delay: 60}

# The examples as deployments: `spillflow deploy` creates the pool, then `prefect deploy --all`.
# For your own pipelines, `spillflow deploy FILE...` needs no such file.
name: spillflow

definitions:
  example: &example
    entrypoint: spillflow.flows.pipeline.pipeline
    work_pool: {name: spillflow}
    tags: [spillflow, example]

deployments:
  - <<: *example
    name: flights
    parameters: {config: conf/pipelines/flights.yaml}
    schedules:
      - {cron: "0 6 * * *", timezone: America/New_York}
  - <<: *example
    name: matrix
    parameters: {config: conf/pipelines/matrix.yaml}
  - <<: *example
    name: airports
    parameters: {config: conf/pipelines/airports.yaml}
  - <<: *example
    name: orders
    parameters: {config: conf/pipelines/orders.yaml}
  - <<: *example
    name: sessions
    parameters: {config: conf/pipelines/sessions.yaml}
  - <<: *example
    name: point-in-time
    parameters: {config: conf/pipelines/point-in-time.yaml}
  # These read data that is not shipped: give its path in `overrides`.
  - <<: *example
    name: clicks
    parameters: {config: conf/pipelines/clicks.yaml}
  - <<: *example
    name: movielens
    parameters: {config: conf/pipelines/movielens.yaml}
  - <<: *example
    name: taxi
    parameters: {config: conf/pipelines/taxi.yaml}
  - <<: *example
    name: tpch-q1
    parameters: {config: conf/pipelines/tpch-q1.yaml}
  - <<: *example
    name: tpch-q3
    parameters: {config: conf/pipelines/tpch-q3.yaml}

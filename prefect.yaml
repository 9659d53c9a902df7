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

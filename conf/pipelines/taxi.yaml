# Green taxi trips by month and borough. The data is the trip records and the zone table of the
# New York City Taxi and Limousine Commission, which are not shipped:
#   spillflow run conf/pipelines/taxi.yaml --set 'source.path=/data/taxi/green_tripdata_*.parquet' \
#     --set sources.zones.path=/data/taxi/taxi_zone_lookup.csv
name: taxi
source:
  path: ../../data/taxi/green_tripdata_*.parquet
sources:
  zones: {path: ../../data/taxi/taxi_zone_lookup.csv}

transform:
  - {op: join, source: zones, on: PULocationID, right_on: LocationID, select: [Borough]}
  - op: derive
    expressions:
      month: date_trunc('month', lpep_pickup_datetime)::date
      minutes: epoch(lpep_dropoff_datetime - lpep_pickup_datetime) / 60
      tip_share: case when fare_amount > 0 then tip_amount / fare_amount end
  - op: aggregate
    by: [month, Borough]
    aggregates:
      trips: count(*)
      refunds: sum(fare_amount < 0)
      without_passenger_count: count(*) - count(passenger_count)
      revenue: sum(total_amount::decimal(12, 2))
      mean_minutes: avg(minutes)
      mean_tip_share: avg(tip_share)

export:
  path: ../../out/taxi

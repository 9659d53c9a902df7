# TPC-H query 1, the pricing summary report.
#   tpchgen-cli parquet --scale-factor 1 --output-dir /data/tpch
#   spillflow run conf/pipelines/tpch-q1.yaml --set source.path=/data/tpch/lineitem.parquet
name: tpch-q1
source:
  path: ../../data/tpch/lineitem.parquet

transform:
  - {op: filter, where: "l_shipdate <= date '1998-09-02'"}
  - {op: derive, expressions: {disc_price: l_extendedprice * (1 - l_discount)}}
  - op: aggregate
    by: [l_returnflag, l_linestatus]
    aggregates:
      sum_qty: sum(l_quantity)
      sum_base_price: sum(l_extendedprice)
      sum_disc_price: sum(disc_price)
      sum_charge: sum(disc_price * (1 + l_tax))
      avg_qty: avg(l_quantity)
      avg_price: avg(l_extendedprice)
      avg_disc: avg(l_discount)
      count_order: count(*)

export:
  path: ../../out/tpch-q1

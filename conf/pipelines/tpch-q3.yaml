# TPC-H query 3, the shipping priority query.
#   tpchgen-cli parquet --scale-factor 1 --output-dir /data/tpch
#   spillflow run conf/pipelines/tpch-q3.yaml --set source.path=/data/tpch/lineitem.parquet \
#     --set sources.orders.path=/data/tpch/orders.parquet \
#     --set sources.customer.path=/data/tpch/customer.parquet
name: tpch-q3
source:
  path: ../../data/tpch/lineitem.parquet
sources:
  orders: {path: ../../data/tpch/orders.parquet}
  customer: {path: ../../data/tpch/customer.parquet}

transform:
  - {op: filter, where: "l_shipdate > date '1995-03-15'"}
  - op: join
    source: orders
    how: inner
    on: l_orderkey
    right_on: o_orderkey
    where: o_orderdate < date '1995-03-15'
    select: [o_custkey, o_orderdate, o_shippriority]
  - op: join
    source: customer
    how: semi
    on: o_custkey
    right_on: c_custkey
    where: c_mktsegment = 'BUILDING'
  - op: aggregate
    by: [l_orderkey, o_orderdate, o_shippriority]
    aggregates: {revenue: sum(l_extendedprice * (1 - l_discount))}
  - {op: sort, by: [revenue, o_orderdate], descending: [true, false], limit: 10}
  - {op: select, columns: [l_orderkey, revenue, o_orderdate, o_shippriority]}

export:
  path: ../../out/tpch-q3

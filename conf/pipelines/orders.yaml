# Keeps a Delta table in step with a database. It needs the `sqlite` and `delta` extras, and its
# small database is shipped. Run it, change a row and its `updated_at`, and run it again:
#   spillflow run conf/pipelines/orders.yaml
name: orders
source:
  database: sqlite:///../data/shop/shop.db    # for PostgreSQL: {env: SHOP_URL}
  table: orders
  cursor: updated_at

export:
  path: ../../out/orders
  format: delta
  mode: merge
  keys: [id]
  order_by: updated_at
  delete_when: status = 'cancelled'
  new_columns: add

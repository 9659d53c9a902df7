"""Delta tables: which Parquet files a snapshot has, and what its log says of them."""

"""Sources whose rows are in memory: Arrow tables, cuDF frames and Dask collections."""

"""Finding GPUs, and starting or joining a Dask cluster."""

"""The loader: from a dataset's partitions to a model's batches."""

# One GPU that other programs use too: never more than 40% of its free memory.
cluster: {gpus: 1, rmm_async: true, rmm_maximum_pool_size: 0.4}

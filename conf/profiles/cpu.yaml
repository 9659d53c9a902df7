# The CPU, even on a machine with GPUs.
cluster: {gpus: 0}

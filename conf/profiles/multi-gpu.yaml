# Two GPUs over TCP. Add `--gpus N` for more.
cluster: {gpus: 2}

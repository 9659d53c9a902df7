# Every GPU of the machine, or the CPU where there is none. This is also the default.
cluster: {gpus: auto}

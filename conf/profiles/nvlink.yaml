# Every GPU, with UCX over NVLink. Needs the package distributed-ucxx-cu13 (or -cu12).
cluster: {gpus: auto, protocol: ucx, enable_nvlink: true}

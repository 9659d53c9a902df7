# Every GPU, with UCX over NVLink. Needs the extra `ucx-cu13` (or `ucx-cu12`).
cluster: {gpus: auto, protocol: ucx, enable_nvlink: true}

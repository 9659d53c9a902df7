# Spillflow with RAPIDS. From the repository's root:
#   docker build --file infra/Dockerfile --tag spillflow .
# For a CUDA 12 driver, add: --build-arg CUDA=12.9.1 --build-arg EXTRA=cu12
ARG CUDA=13.0.1
FROM nvidia/cuda:${CUDA}-base-ubuntu24.04
ARG EXTRA=cu13

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH \
    DO_NOT_TRACK=1 \
    GX_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false

WORKDIR /app
COPY . .
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --constraint constraints.txt ".[${EXTRA},delta,s3]" \
    && install --directory --owner ubuntu /data /locks /app/out

USER ubuntu
CMD ["spillflow", "doctor"]

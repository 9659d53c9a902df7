# A Prefect server, its database, and one worker that has the machine's GPUs.
#   POSTGRES_PASSWORD=... docker compose --file infra/compose.yaml up
# Only the UI and API are published, and only on loopback: http://127.0.0.1:4200
name: spillflow

x-spillflow: &spillflow
  image: spillflow
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  restart: unless-stopped

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --username, prefect]
      interval: 5s
      retries: 20

  server:
    <<: *spillflow
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect@postgres/prefect
      # Not in the URL, where a password with `@` or `%` would be misread.
      PGPASSWORD: ${POSTGRES_PASSWORD}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /tmp/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      retries: 40

  worker:
    <<: *spillflow
    command: [sh, -c, spillflow deploy && exec prefect worker start --pool spillflow]
    environment:
      PREFECT_API_URL: http://server:4200/api
      # Shared, so that runs in several worker containers queue for a GPU.
      SPILLFLOW_LOCK_DIR: /locks
    volumes: ["data:/data", "locks:/locks"]
    shm_size: 2gb
    depends_on:
      server: {condition: service_healthy}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  database:
  data:
  locks:

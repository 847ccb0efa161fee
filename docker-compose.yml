# Settings go in a .env file beside this one; docs/deployment.md lists them.
name: trainmon

x-environment: &environment
  # Empty, and so SQLite, unless the postgres profile's password is set.
  TRAINMON_DB: ${POSTGRES_PASSWORD:+postgresql://trainmon@postgres/trainmon}
  PGPASSWORD: ${POSTGRES_PASSWORD:-}
  # Tells the collectors that their /logs is one and the same.
  TRAINMON_VOLUME: ${TRAINMON_HOST_NAME:-trainmon}

x-daemon: &daemon
  build: .
  command: [watch, /logs]
  user: "${TRAINMON_USER:-10001:10001}"
  volumes:
    - type: bind
      source: ${TRAINMON_LOGS:-./logs}
      target: /logs
      read_only: true
      bind:
        create_host_path: false
    - state:/state
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  trainmon:
    <<: *daemon
    # The SQLite file is named after the host, and a container's own name changes.
    hostname: ${TRAINMON_HOST_NAME:-trainmon}
    environment:
      <<: *environment
      TRAINMON_TOKEN: ${TRAINMON_TOKEN:?set it in .env, to the output of openssl rand -hex 24}
      TRAINMON_SLACK: ${TRAINMON_SLACK:-}
      TRAINMON_WEBHOOK: ${TRAINMON_WEBHOOK:-}
    ports:
      - 127.0.0.1:${TRAINMON_PORT:-8765}:8765

  collector:
    <<: *daemon
    profiles: [postgres]
    hostname: ${TRAINMON_HOST_NAME:-trainmon}-collector
    environment:
      <<: *environment
      TRAINMON_DB: postgresql://trainmon@postgres/trainmon
      TRAINMON_HOST: 127.0.0.1
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    profiles: [postgres]
    environment:
      POSTGRES_USER: trainmon
      # The image refuses to make a database while this is empty.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trainmon]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

volumes:
  state:
  postgres:

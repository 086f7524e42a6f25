# warmlane on the CPU. Add compose.gpu.yaml for GPUs, and `--profile monitoring` for Prometheus.

x-token: &token
  WARMLANE_TOKEN: ${WARMLANE_TOKEN:?set it in the environment or in docker/.env}

services:
  warmlane:
    image: warmlane
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment: *token
    ports:
      - 8935:8935
    volumes:
      - state:/var/lib/warmlane
    restart: unless-stopped
    stop_grace_period: 40s  # Longer than --shutdown-timeout-s.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    environment: *token
    # Prometheus reads a token from a file, never from a variable.
    entrypoint:
      - sh
      - -c
      - >-
        printenv WARMLANE_TOKEN >/tmp/warmlane-token &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    restart: unless-stopped

volumes:
  state:
  metrics:

# Preheat on one machine, with its functions in Docker. docs/operations.md has the commands.
x-preheat: &preheat
  restart: unless-stopped
  depends_on: [postgres]
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a POSTGRES_PASSWORD}

services:
  gateway:
    <<: *preheat
    image: ${GATEWAY_IMAGE:-preheat-gateway:0.2.0}
    # Whoever can use Docker's socket is root on its host.
    group_add: ["${DOCKER_GID:?set DOCKER_GID to the group of Docker's socket}"]
    networks: [default, functions]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8079:8079"]
    stop_grace_period: 90s
    volumes:
      - ./preheat.toml:/etc/preheat/preheat.toml:ro
      - /var/run/docker.sock:/var/run/docker.sock
      - state:/var/lib/preheat
  scaler:
    <<: *preheat
    image: ${SCALER_IMAGE:-preheat-scaler:0.2.0}
    volumes: ["./preheat.toml:/etc/preheat/preheat.toml:ro"]
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: preheat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../chart/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-source.yaml:/etc/grafana/provisioning/datasources/preheat.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/preheat.yaml:ro
      - ../chart/files/dashboard.json:/etc/grafana/dashboards/preheat.json:ro

networks:
  # Functions reach the gateway and each other, but not the database.
  functions:
    name: preheat-functions

volumes:
  state:
  postgres:
  prometheus:

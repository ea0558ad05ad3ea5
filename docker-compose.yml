# Gridwarden on one machine. See docs/deploying.md.
#   deploy/passwords.sh && docker compose up --detach --wait
name: gridwarden

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-gridwarden: &gridwarden
  <<: *service
  build: {context: ., dockerfile: deploy/image/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-servers: &servers
  GRIDWARDEN_KAFKA: kafka:19092
  GRIDWARDEN_REDIS: redis://:${REDIS_PASSWORD:?It has no default. Run deploy/passwords.sh to make it.}@redis:6379

x-often: &often {interval: 10s, timeout: 10s, retries: 3, start_period: 3m}

services:
  kafka:
    <<: *service
    image: apache/kafka:3.9.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client goes on to the address that its listener advertises, so each side needs its own.
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Or an early producer would make a topic with one partition, and so one shard for good.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *often
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  redis:
    <<: *service
    image: redis:8.2
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --save
      - ""
      - --maxmemory
      - ${REDIS_MEMORY:-4gb}
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - &redis-password ${REDIS_PASSWORD:?It has no default. Run deploy/passwords.sh to make it.}
    environment:
      REDISCLI_AUTH: *redis-password
    volumes: ["redis:/data"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  worker:
    <<: *gridwarden
    command: [worker]
    environment:
      <<: *servers
      GRIDWARDEN_HEALTH: 0.0.0.0:8081
    deploy:
      replicas: ${WORKERS:-2}
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/readyz')"]

  console:
    <<: *gridwarden
    command: [console, --host, 0.0.0.0, --port, "8080"]
    environment:
      <<: *servers
      GRIDWARDEN_CONSOLE__USERS__OPERATOR__ROLE: operator
      GRIDWARDEN_CONSOLE__USERS__OPERATOR__TOKEN: ${OPERATOR_TOKEN:?It has no default. Run deploy/passwords.sh to make it.}
      GRIDWARDEN_CONSOLE__USERS__PROMETHEUS__ROLE: viewer
      GRIDWARDEN_CONSOLE__USERS__PROMETHEUS__TOKEN: ${PROMETHEUS_TOKEN:?It has no default. Run deploy/passwords.sh to make it.}
    ports: ["127.0.0.1:${CONSOLE_PORT:-8080}:8080"]
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]

  traffic:
    <<: *gridwarden
    profiles: [simulated]
    command: [traffic, --kafka, "kafka:19092"]
    depends_on:
      worker: {condition: service_healthy}

  # It waits for nothing, so that it can say what failed to start.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=0.0.0.0:9090
    secrets: [{source: prometheus_token, mode: 0444}]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?It has no default. Run deploy/passwords.sh to make it.}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/gridwarden.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

secrets:
  prometheus_token: {environment: PROMETHEUS_TOKEN}

volumes:
  kafka:
  redis:
  prometheus:
  grafana:

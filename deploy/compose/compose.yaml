# A whole pipeline on one machine, to try cachecanal on. Its pages are on loopback, and its servers are not published.
name: cachecanal

services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_ROOT_PASSWORD: ${MYSQL_ROOT_PASSWORD:?choose a password for root}
      MYSQL_USER: cachecanal
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:?choose a password for the daemon}
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - mysql:/var/lib/mysql
    healthcheck:
      # Over TCP, which stays closed while shop.sql runs.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]
      interval: 2s
      retries: 90

  redis:
    image: redis:8

  kafka:
    image: apache/kafka:3.9.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data

  cachecanal:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      MYSQL_PASSWORD: ${MYSQL_PASSWORD}
    volumes:
      - ./cachecanal.yaml:/etc/cachecanal/cachecanal.yaml:ro
      - state:/var/lib/cachecanal
    ports: ["127.0.0.1:9180:9180"]
    depends_on:
      mysql: {condition: service_healthy}
      redis: {condition: service_started}
      kafka: {condition: service_started}
    restart: unless-stopped
    stop_grace_period: 60s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/monitoring/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/monitoring/dashboard.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../monitoring/dashboard.json:/etc/monitoring/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  mysql:
  kafka:
  state:

# A whole cluster, with its dashboards. See docs/compose.md.
#
#   docker compose up --detach --wait
#   docker compose exec login mesh run -- hostname

x-service: &service
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-check: &check
  interval: 5s
  timeout: 15s
  retries: 6
  start_period: 60s

x-probe: &probe |
  import http.client, sys
  agent = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=5)
  agent.request("GET", "/health")
  sys.exit(agent.getresponse().status != 200)

x-head: &head
  <<: *service
  build: .
  volumes:
    - head:/var/lib/jobmesh

services:
  broker:
    <<: *head
    hostname: broker
    # The first start makes the keys, and later ones keep them. A node whose container is gone is
    # removed after node_lost_after.
    command:
      - sh
      - -c
      - >-
        mesh init --listen broker --set metrics_address=0.0.0.0 --set metrics_port=9470
        --set node_lost_after=30 --set cpus=2 --set mem=2G
        && exec mesh-broker
    healthcheck:
      <<: *check
      test: [CMD, python3, -c, *probe, "9470"]

  controller:
    <<: *head
    command: [mesh-agent, controller]
    depends_on:
      broker: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python3, -c, *probe, "9471"]

  scheduler:
    <<: *head
    command: [mesh-agent, scheduler]
    depends_on:
      broker: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python3, -c, *probe, "9472"]

  # The login agent, which must be root to serve every user; and so the place for operators.
  admin:
    <<: *head
    command: [mesh-agent, login]
    depends_on:
      controller: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, mesh, queue]

  # The place for users. It reaches that agent's socket; the keys and the store are root's alone.
  login:
    <<: *service
    build: .
    hostname: login
    user: ada
    command: [sleep, infinity]
    volumes:
      - head:/var/lib/jobmesh:ro
      - home:/home/ada
    depends_on:
      node: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, mesh, queue]

  # Runs once, to make the token by which nodes join.
  token:
    <<: *head
    restart: "no"
    command:
      - sh
      - -c
      - test -s /token/node || { umask 077 && mesh token --ephemeral --expires unlimited >/token/node; }
    volumes:
      - head:/var/lib/jobmesh:ro
      - token:/token
    depends_on:
      admin: {condition: service_healthy}

  node:
    <<: *service
    build: .
    command: [mesh-agent, node, --join, /token/node, --set, metrics_address=0.0.0.0, --set, metrics_port=9470]
    deploy:
      replicas: 2
    volumes:
      - token:/token:ro
      - home:/home/ada
    depends_on:
      token: {condition: service_completed_successfully}
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD-SHELL, "mesh nodes $$(hostname)"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./dashboards/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    depends_on:
      broker: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      # Anyone on this machine may look, and nobody logs in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jobmesh-cluster.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./dashboards/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  head: # keys, settings and the store
  home:
  token:
  prometheus:
  grafana:

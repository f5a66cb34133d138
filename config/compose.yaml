# docker compose -f config/compose.yaml up --build
# Serves the folder of models in $MODELS, or the example, from two replicas behind nginx.
name: savedserve

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *confined
  build: ..
  environment:
    MODEL_NAME: ""
    SAVEDSERVE_SHUTDOWN_DELAY_SECONDS: "3" # until nginx has seen its readiness fail
  volumes:
    - ${MODELS:-../models}:/models:ro
  stop_grace_period: 30s # above that delay and shutdown_grace_seconds, together

services:
  replica-1: *replica
  replica-2: *replica

  nginx:
    <<: *confined
    image: docker.io/library/nginx:1.28
    user: nginx
    volumes:
      - ./nginx/nginx.conf:/etc/nginx/nginx.conf:ro
    ports: # drop the address to serve other machines, once there are API keys
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: docker.io/prom/prometheus:v2.53.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

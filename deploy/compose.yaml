# PICSPIDER_TOKEN=<a secret> docker compose -f deploy/compose.yaml up --scale pictures=4
name: picspider

x-picspider: &picspider
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment:
    REDIS_URL: unix:///redis/redis.sock
    PICSPIDER_TOKEN: ${PICSPIDER_TOKEN:?choose a token for the gateway}
    PICSPIDER_PUBLIC_URL: ${PICSPIDER_PUBLIC_URL:-http://127.0.0.1:9001}
  volumes: [data:/data, redis:/redis:ro]
  depends_on: [redis]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  redis:
    image: redis:7
    # No port, since any user of the host can reach a container's, and tasks hold headers.
    command: >-
      redis-server --port 0 --unixsocket /data/redis.sock --unixsocketperm 666
      --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: [redis:/data]
    restart: unless-stopped
  gateway:
    <<: *picspider
    command: picspider serve --host 0.0.0.0 --workers 0
    ports: ["127.0.0.1:9001:9001"]
  pictures:
    <<: *picspider
    command: picspider crawl picture_download
  html:
    <<: *picspider
    command: picspider crawl html
  interface:
    <<: *picspider
    command: picspider crawl interface

volumes:
  data:
  redis:

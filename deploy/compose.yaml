# Two instances that hold one set of limits through PostgreSQL, on ports 8787 and 8788.

x-tokenweir: &tokenweir
  build: ..
  environment:
    TOKENWEIR_CONFIG: /etc/tokenweir/tokenweir.yaml
    TOKENWEIR_STORE: postgres://tokenweir:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/tokenweir?sslmode=disable
    TOKENWEIR_ADMIN_TOKEN: ${TOKENWEIR_ADMIN_TOKEN:?set it to a long random text}
    TOKENWEIR_SERVICE_TOKEN: ${TOKENWEIR_SERVICE_TOKEN:?set it to a long random text}
  volumes:
    - ./config:/etc/tokenweir:ro
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8787/readyz"]
    interval: 5s
  # Longer than drain_timeout, so that streams end and the last counts are saved.
  stop_grace_period: 630s
  restart: unless-stopped

services:
  first:
    <<: *tokenweir
    ports: ["127.0.0.1:8787:8787"]
  second:
    <<: *tokenweir
    ports: ["127.0.0.1:8788:8787"]
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tokenweir
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - counts:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server that only sets up the database does not listen on.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tokenweir]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  counts:

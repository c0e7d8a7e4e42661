# The addresses that nginx, Caddy or Traefik call from.
trusted_proxies: [127.0.0.1]

rules:
  - { category: site, period: minute, window: bucket, max_requests: 3 }

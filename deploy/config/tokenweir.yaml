drain_timeout: 10m

rules:
  - { user_path: /team, per_child: true, period: minute, max_requests: 20, max_tokens: 50_000 }

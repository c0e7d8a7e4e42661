envoy:
  listen: 127.0.0.1:8081
  peers: [127.0.0.1]

rules:
  - { category: ai, period: minute, window: bucket, max_requests: 3 }
  - { category: ai, period: day, max_tokens: 1000 }

http:
  middlewares:
    tokenweir:
      forwardAuth:
        address: http://127.0.0.1:8787/api/v1/forward-auth?category=site
        trustForwardHeader: false
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [tokenweir]
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

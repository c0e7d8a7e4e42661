# One model server (vLLM, llama.cpp, Ollama) that slows down past four calls at once.
providers:
  - { name: local, api: openai, url: "http://127.0.0.1:8000/v1" }

max_wait: 1m # calls queue for a slot instead of failing, and users take turns

rules:
  - { provider: local, period: concurrent, max_requests: 4, tolerance: 0 }
  # Nobody floods the server with long prompts.
  - { user_path: /users, per_child: true, period: minute, window: bucket, max_input_tokens: 100000 }

# Developers and their coding agents share two providers, under team budgets.
providers:
  - { name: openai, api: openai, url: "${OPENAI_UPSTREAM:-https://api.openai.com/v1}", key: "${OPENAI_API_KEY}" }
  - { name: anthropic, api: anthropic, url: "${ANTHROPIC_UPSTREAM:-https://api.anthropic.com}", key: "${ANTHROPIC_API_KEY}" }

keys: # one for each person, at /eng/TEAM/NAME
  - { key: "${ALICE_KEY}", user_path: /eng/search/alice }
  - { key: "${BOB_KEY}", user_path: /eng/search/bob }
  - { key: "${IVY_KEY}", user_path: /eng/interns/ivy }

max_wait: 20s # an agent would rather wait than fail

rules:
  # US dollars a month for each team, and less for the interns.
  - { user_path: /eng, per_child: true, period: month, time_zone: America/New_York, max_cost: 5000 }
  - { user_path: /eng/interns, override: true, period: month, max_cost: 500 }
  # For each developer of every team, so that one runaway agent cannot spend the team's month.
  - { user_path: "/eng/*", per_child: true, period: day, time_zone: America/New_York, max_cost: 50 }
  - { user_path: "/eng/*", per_child: true, period: concurrent, max_requests: 8 }
  - { user_path: /eng/interns, only_model: ["claude-opus-*"], deny: true }
  # Stay under the account's own limit, which leaves cache reads out.
  - { provider: anthropic, period: minute, window: bucket, max_input_tokens: 2000000, count_cached: false }

// The shapes of the API's answers. Only the type checker reads this file.

/**
 * @typedef {"requests" | "tokens" | "input_tokens" | "output_tokens" | "cost"} Dimension
 * @typedef {"requests" | "tokens" | "cost"} Credited
 * @typedef {"user_path" | "provider" | "model" | "category"} Scope
 * @typedef {`max_${Dimension}` | "burst"} CapName
 * @typedef {number | "unlimited"} Cap
 * @typedef {Partial<Record<CapName, Cap>>} Caps
 * @typedef {Caps & {weight?: number}} Plan
 * @typedef {"ordinary" | "background"} Priority
 */

/**
 * What an edit can change.
 * @typedef {Caps & Options} Terms
 * @typedef {object} Options
 * @property {boolean} [per_child]
 * @property {string} [window]
 * @property {string} [time_zone]
 * @property {number} [billing_day]
 * @property {Record<string, Plan>} [plans]
 * @property {Record<string, number>} [weights]
 * @property {number[]} [alert_at]
 * @property {boolean} [count_cached]
 * @property {string[]} [only_model]
 * @property {string[]} [except_model]
 * @property {string[]} [only_provider]
 * @property {boolean} [override]
 * @property {boolean} [shadow]
 * @property {boolean} [strict]
 * @property {string} [tolerance]
 * @property {string} [expires_at]
 */

/**
 * @typedef {Terms & RuleFacts} Rule
 * @typedef {object} RuleFacts
 * @property {string} id
 * @property {Scope} scope
 * @property {string} subject
 * @property {string} [caller]
 * @property {string} [name]
 * @property {string} [period]
 * @property {number} [period_seconds]
 * @property {boolean} [deny]
 * @property {Rule} [covers] the version that applies again when this one ends or is deleted
 * @property {"config" | "manual"} source
 * @property {string} updated_at
 */

/**
 * @typedef {Counts & CounterFacts} Status
 * @typedef {Record<`${Dimension}_used`, number> & Record<`${Dimension}_remaining`, number | null>} Counts
 * @typedef {object} CounterFacts
 * @property {Rule} rule
 * @property {string | null} child
 * @property {string | null} template the id of the rule that `rule` overrides
 * @property {Rule} [templateRule] that rule, which `api.js` adds
 * @property {string | null} window_start
 * @property {string | null} window_end
 * @property {number} tokens_held
 * @property {number} cost_held
 * @property {number} in_flight
 * @property {number} waiting
 * @property {number} longest_wait_seconds
 * @property {Record<Dimension, number | null>} limits
 * @property {Record<Credited, number>} credit what is left of it
 */

/**
 * @typedef {{rule: Rule, status: Status, children: number | null, admitted: number, refused: number, may_edit: boolean}} Activity
 * @typedef {{rules: Activity[], total: number}} ActivityList
 * @typedef {{code: string, message: string, field?: string, rule?: Rule}} Failure
 * @typedef {{allowed: boolean, refusal: Failure | null, statuses: Status[]}} Checked
 * @typedef {{step_seconds: number, end: string | null, admitted: number[], refused: number[]}} Traffic
 * @typedef {{id: string, rules: number, instances: number, this: boolean, first_seen: string}} ConfigFile
 */

/**
 * @typedef {{refusals: Refusal[], is_cluster_wide: boolean}} RefusalList
 * @typedef {object} Refusal
 * @property {string} at
 * @property {string} who
 * @property {string} instance
 * @property {Rule} rule
 * @property {Dimension | "concurrency" | null} dimension
 * @property {RefusedRequest | null} request null under a shadow rule
 * @typedef {Partial<Record<Exclude<Grouping, "key">, string>> & RequestSize} RefusedRequest
 * @typedef {{input_tokens?: number, max_output_tokens?: number}} RequestSize
 */

/**
 * @typedef {{id: string, timestamp: string, data: Threshold}} Alert
 * @typedef {object} Threshold
 * @property {Rule} rule
 * @property {string | null} child
 * @property {Dimension} dimension
 * @property {number} threshold
 * @property {number} used
 * @property {number} limit
 * @property {string | null} window_end
 */

/**
 * @typedef {"hour" | "day" | "month"} Bucket
 * @typedef {"cost" | "tokens" | "requests"} Measure
 * @typedef {Scope | "key" | "plan" | "caller"} Grouping
 * @typedef {Record<"requests" | "refused" | `${"input" | "output" | "cache_read"}_tokens` | "cost", number>} Usage
 * @typedef {Usage & Partial<Record<Grouping, string | null>> & {start: string, other?: boolean}} UsageRow
 * @typedef {{from: string, to: string, usage: UsageRow[]}} Report
 */

/**
 * @typedef {object} Instance
 * @property {string} id
 * @property {string | null} name null for one of an older release, as are its figures
 * @property {boolean} this
 * @property {boolean} alive
 * @property {string | null} last_heard
 * @property {number | null} admitted
 * @property {number | null} refused
 */

/**
 * @typedef {object} Overview
 * @property {string} version
 * @property {boolean} demo
 * @property {boolean} proxy
 * @property {string} now
 * @property {number} rules
 * @property {{admitted: number, refused: number, unmatched: number, waiting: number}} totals
 * @property {Traffic} history
 * @property {boolean} is_cluster_wide whether `totals` and `history` are every instance's
 * @property {{time_zone: string, is_saving: boolean} | null} usage_history
 * @property {number} webhooks
 * @property {{kind: string, health: string, last_sync: string | null, outages: number}} store
 * @property {Instance[]} instances
 * @property {ConfigFile[]} config_files the one that wins first
 * @property {Prices} prices
 * @property {Provider[]} providers
 */

/**
 * @typedef {{unit: string, limit: number, remaining: number, period_seconds: number}} LearnedLimit
 * @typedef {{model: string, limits: LearnedLimit[], pace: number | null, rest: {cause: string, until: string} | null}} ProviderModel
 * @typedef {{name: string, calls: number, throttled: number, errors: number, rests: number, failovers: number, models: ProviderModel[]}} Provider
 */

/**
 * @typedef {object} Prices
 * @property {"built_in" | "prices_file" | "prices_url"} table
 * @property {string} built_in_date
 * @property {string | null} fetched_at
 * @property {string | null} failure
 * @property {{provider: string, model: string, priced_as: string}[]} guesses
 */

/**
 * @typedef {object} Key
 * @property {string} id
 * @property {string | null} [name]
 * @property {string} user_path
 * @property {string | null} [plan]
 * @property {string} [manager_path]
 * @property {number | null} [billing_day]
 * @property {boolean} delegate
 * @property {string | null} [user_from]
 * @property {Priority} [priority]
 * @property {number} [max_wait]
 * @property {string} hint
 * @property {string} created_at
 * @property {string | null} [expires_at]
 * @property {string | null} last_used_at
 * @property {string} [warning] in the answer to a write, if no rule covers it
 * @typedef {Key & {key: string}} NewKey
 */

/**
 * @typedef {object} Token
 * @property {string} id
 * @property {string} name
 * @property {string} user_path
 * @property {"viewer" | "manager"} role
 * @property {string} hint
 * @property {string} created_at
 * @property {string | null} [expires_at]
 */

/**
 * @typedef {Pick<Overview, "now" | "demo" | "usage_history"> & Person} Me
 * @typedef {{role: "admin" | Token["role"], name: string, user_path: string}} Person
 */

/**
 * @typedef {{waiting: WaitingFlow[], total: number}} WaitingList
 * @typedef {object} WaitingFlow
 * @property {string} user_path
 * @property {string | null} caller
 * @property {string | null} provider
 * @property {string | null} model
 * @property {Priority} priority
 * @property {Rule | null} rule null for a provider's own limit
 * @property {number} requests
 * @property {number} longest_wait_seconds
 */

export {};

//! Rate limits and budgets for AI traffic.

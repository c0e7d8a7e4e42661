//! Token estimates, usage metering and prices.

"""Whether latency regressed. `check` holds the rules, and the rest is its statistics."""

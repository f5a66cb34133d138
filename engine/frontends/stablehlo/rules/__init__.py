"""A rule for each op of StableHLO, by family."""

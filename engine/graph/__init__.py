"""The graph type, what can be inferred about it, and its rewrites."""

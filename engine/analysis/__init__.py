"""Follows shapes and rows through a graph, by the rules that its ops carry."""

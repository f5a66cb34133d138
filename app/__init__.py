"""The server: protocols, settings and metrics. It never looks inside a graph."""

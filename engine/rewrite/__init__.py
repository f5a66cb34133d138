"""Changes a graph into a faster one that gives the same answers."""

"""The HTTP side: a short path for inference and probes, and FastAPI for the rest."""

"""The HTTP side: a bare ASGI path for inference and probes, and FastAPI for the rest."""

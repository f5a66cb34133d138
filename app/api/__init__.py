"""FastAPI: every HTTP route but inference and the probes, and the OpenAPI document."""

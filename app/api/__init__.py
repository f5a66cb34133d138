"""FastAPI: every HTTP route but inference and the probes, the pages, and the OpenAPI document."""

"""Says which loaded version answers a request, and keeps it loaded until then."""

from engine.serving.routing.router import Router
from engine.serving.routing.servable import Servable

__all__ = ["Router", "Servable"]

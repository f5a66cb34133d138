"""The server's other processes, which follow the manager's decisions."""

from engine.serving.routing import Servable


class Replicas:
    """As it stands, there are none."""

    async def prepare(self, servable: Servable) -> None:
        """Have them load a version that is about to be routed to."""

    async def follow_routes(self) -> None:
        """Return once all route as the manager's router does now."""

    async def release(self, servable: Servable) -> None:
        """Return once none has a request on a version that is no longer routed to."""

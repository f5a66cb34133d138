"""The server's other processes, which follow the manager's decisions."""

from engine.serving.routing import Servable


class Replicas:
    """As it stands, there are none."""

    async def prepare(self, servable: Servable) -> None:
        """Have them load a version that is about to be routed to."""

    async def follow_routes(self) -> None:
        """Return once all route as the manager's router does now."""

    async def usage(self) -> list[dict[int, float]]:
        """When each last used each servable, by its key. Infinite while it is in use."""
        return []

    async def release(self, servable: Servable) -> None:
        """Return once none has a request on a version that is no longer routed to."""

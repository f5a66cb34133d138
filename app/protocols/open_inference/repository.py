"""Triton's calls that load and unload a model, on either transport."""

import asyncio
from collections.abc import Coroutine, Iterable

from app.context import RequestContext
from app.errors import PermissionDenied
from app.security.locality import is_from_web_page
from app.service import Service
from engine.errors import Unimplemented


async def load(
    service: Service, context: RequestContext, name: str, parameters: Iterable[str]
) -> None:
    _refuse_web_pages(context)
    for parameter in parameters:
        if parameter == "config" or parameter.startswith("file:"):
            raise Unimplemented(
                f"The parameter {parameter[:200]!r} is not supported: a model's config and files "
                "come only from the server's own settings and its base path. Load it without them."
            )
    context.model = name
    await _to_its_end(service, service.models.load(name))


async def unload(service: Service, context: RequestContext, name: str) -> None:
    """No model depends on another, so `unload_dependents` has nothing to do."""
    _refuse_web_pages(context)
    context.model = name
    await _to_its_end(service, service.models.unload(name))


async def _to_its_end(service: Service, change: Coroutine[None, None, None]) -> None:
    """A caller that leaves must not leave a version half loaded, or half unloaded."""
    task, running = asyncio.create_task(change), service.manager.tasks
    running.add(task)
    task.add_done_callback(running.discard)
    await asyncio.shield(task)


def _refuse_web_pages(context: RequestContext) -> None:
    """allow_remote_reload trusts a network, but not every site that is opened in it."""
    if is_from_web_page(context.header) and not context.is_admin:
        raise PermissionDenied("From a web page, this call needs a key from admin_keys_file.")

"""Remembers how native objects were made, so that another process can make them again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Recipes = dict[int, tuple[Any, Callable[..., Any], tuple[Any, ...]]]  # by `id` of the object
_recipes: ContextVar[Recipes | None] = ContextVar("recipes", default=None)


def made_by(function: Callable[..., T], *arguments: Any) -> T:
    made = function(*arguments)
    if (recipes := _recipes.get()) is not None:
        recipes[id(made)] = made, function, arguments
    return made


def is_recording() -> bool:
    return _recipes.get() is not None


@contextmanager
def recording() -> Iterator[Recipes]:
    token = _recipes.set(recipes := Recipes())
    try:
        yield recipes
    finally:
        _recipes.reset(token)

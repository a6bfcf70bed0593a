"""Switches that change what building and running a graph does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Switch:
    def __init__(self) -> None:
        self.is_on = False

    def get(self) -> bool:
        return self.is_on

    def set(self, auto: bool) -> None:
        self.is_on = bool(auto)

    @contextmanager
    def turned(self, is_on: bool) -> Iterator[None]:
        earlier, self.is_on = self.is_on, bool(is_on)
        try:
            yield
        finally:
            self.is_on = earlier


Hook = Callable[..., Any]


class Hooks(dict[str, Hook]):
    """Those that every pass or update calls, by the keys that they were set under."""

    def set(self, key: str, hook: Hook) -> None:
        self[key] = hook

    def unset(self, key: str) -> None:
        self.pop(key, None)

    def along_with(self, hook: Hook | None) -> list[Hook]:
        return [*self.values(), *filter(None, [hook])]


define_by_run, frozen_parameters = Switch(), Switch()
before_functions, after_functions, before_updates, after_updates = (Hooks() for _ in range(4))
# For `graph_def`: these get each new function, and each outermost module that has returned.
after_linking, after_modules = Hooks(), Hooks()
running_modules: list[Any] = []  # the outermost first


@contextmanager
def running(module: object) -> Iterator[None]:
    running_modules.append(module)
    try:
        yield
    finally:
        running_modules.pop()
    for hook in () if running_modules else after_modules.values():
        hook(module)

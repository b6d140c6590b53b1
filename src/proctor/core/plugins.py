"""Finding agents, graders, readers and sandboxes by name: Proctor's own, then other packages'."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Generic, TypeVar, cast

from proctor.core.errors import BadInput
from proctor.core.userfiles import unknown

T = TypeVar("T")

_resolve = cache(pkgutil.resolve_name)


class Registry(Generic[T]):
    """The plugins of one kind, by name. Other packages add theirs in the entry-point group `proctor.<group>`."""

    def __init__(self, kind: str, group: str, own: Mapping[str, str]) -> None:
        self._kind = kind
        self._group = f"proctor.{group}"
        self._own = own

    def names(self) -> list[str]:
        return list(self)

    def __iter__(self) -> Iterator[str]:
        """Yield Proctor's own names first. Other packages are searched only if the caller goes past those."""
        yield from self._own
        yield from (name for name in _entry_points(self._group) if name not in self._own)

    def __contains__(self, name: str) -> bool:
        return name in self._own or name in _entry_points(self._group)

    def is_built_in(self, name: str) -> bool:
        return name in self._own

    def load(self, name: str) -> T:
        target = self._own.get(name) or _entry_points(self._group).get(name)
        if target is None:
            raise BadInput(unknown(self._kind, name, self.names()))
        try:
            return cast(T, _resolve(target))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise BadInput(f"the {self._kind} {name!r} ({target}) cannot be loaded: {cause}") from error


@cache
def _entry_points(group: str) -> dict[str, str]:
    # Reading every package's metadata is slow, and most runs need only built-in names.
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=group)}

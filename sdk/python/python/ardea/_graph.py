"""A topology as the script builds it, one node for each call."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from os import PathLike, fspath
from typing import Any, Literal, TypedDict

type Duration = str | timedelta
type Function = Callable[[Any], Any]
type Step = tuple[Literal["map", "filter", "flat_map"], Function]


class Options(TypedDict, total=False):
    """What any component takes."""

    name: str
    parallelism: int
    autoscale: Mapping[str, int | Duration]
    resources: Mapping[str, float | str]
    on_error: Literal["stop", "set_aside"]


class BoltOptions(Options, total=False):
    tick: Duration
    expire_after: Duration
    grouping: Literal["shuffle", "local_or_shuffle", "in_order", "all", "global", "partial_key"]


def caller() -> dict[str, object]:
    """The user's line that has called into this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return {"file": frame.f_code.co_filename, "line": frame.f_lineno, "column": 1}


@dataclass(eq=False)
class Node:
    label: str
    """What a component that begins with it is called, unless it has a `name`."""
    keys: dict[str, Any]
    """As in YAML. One that has no `use` is Python's."""
    inputs: tuple[Node, ...] = ()
    kind: str = "steps"
    own: object = None
    """The object that has its code, unless that is a step."""
    step: Step | None = None
    into: str | None = None
    """The field that each of its items becomes."""
    computed: dict[str, Function] = field(default_factory=dict)
    """The fields that it needs its senders to calculate."""
    takes: list[str] | None = None
    """For a built-in, all that it reads besides its key, if that is known."""
    place: dict[str, object] = field(default_factory=caller)

    @property
    def is_builtin(self) -> bool:
        return "use" in self.keys


def flatten(keys: list[str], value: object) -> Iterator[tuple[list[str], str]]:
    """Each single value as the text that YAML would have, after the keys that lead to it."""
    match value:
        case None:
            pass
        case Mapping():
            for key, inner in value.items():
                yield from flatten([*keys, str(key)], inner)
        case list() | tuple():
            for inner in value:
                yield from flatten(keys, inner)
        case timedelta():
            yield keys, f"{value // timedelta(microseconds=1)}us"
        case PathLike():
            yield keys, fspath(value)
        case _:
            yield keys, str(value).lower() if isinstance(value, bool) else str(value)

"""What the native half runs for a component, and what a plan needs to know of that."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._components import Bolt, Sink, Source, Spout, TransactionalSink
from ._graph import Function, Step

KINDS: dict[type, str] = {
    Bolt: "bolt",
    Source: "source",
    Spout: "spout",
    Sink: "sink",
    TransactionalSink: "publisher",
}


def kind_of(own: object, *wanted: type) -> str:
    """The kind of a component's object, which must be of one of these classes."""
    for base in wanted:
        if isinstance(own, base):
            return KINDS[base]
    names = " or ".join(f"`ardea.{it.__name__}`" for it in wanted)
    is_class = isinstance(own, type) and issubclass(own, wanted)
    cure = f"; write `{getattr(own, '__name__', '')}()`" if is_class else ""
    raise TypeError(f"this takes an instance of {names}, not {own!r}{cure}")


def label_of(own: object) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(own).__name__).lower().strip("_")


def has_state(own: object) -> bool:
    return isinstance(own, Bolt) and type(own).new_state is not Bolt.new_state


@dataclass
class Code:
    kind: str
    build: Callable[[], object]
    steps: list[Step] = field(default_factory=list)
    computed: dict[str, Function | None] = field(default_factory=dict)
    """Fields that a function gives, or with `None` that are the item itself."""
    optional: list[str] | None = None
    """The fields that a record may lack, unless all of a record's fields are to be sent."""


def describe(kind: str, own: object, fields: list[str] | None) -> dict[str, Any]:
    """A component's entry among an outline's parts."""
    part: dict[str, Any] = {
        "kind": {"spout": kind, "source": kind, "sink": kind, "publisher": "sink"}.get(
            kind, "bolt"
        ),
        "fields": fields,
        "reads": [],
        "passes": kind == "filters",
        "stateful": kind == "fold" or has_state(own),
        "partitions": [],
    }
    if isinstance(own, Bolt) and has_state(own):
        state = json.loads(_native.describe(own.new_state()))
        is_tagged = isinstance(state, dict) and [it[:1] for it in state] == ["$"]
        part["new_state"] = state.popitem()[1] if is_tagged else state
    if isinstance(own, Source):
        for partition in own.partitions():
            id = _native.describe(partition)
            size = own.size(partition)
            part["partitions"].append(
                {"name": f"partition {id}", "id": json.loads(id), "size": size}
            )
    if isinstance(own, Sink):
        part["caveat"] = "can't record its progress, so a failure may make it repeat some output"
    return part

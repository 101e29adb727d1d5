"""The classes that a topology's own components derive from.

An instance gets a copy of the object that the script made, and a new copy at each rewind.
"""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from ._casts import Caster
from ._errors import Fatal
from ._native import Context


def _typed(method: Callable[..., Any], is_list: bool = False) -> Callable[..., Any]:
    """Gives a method its first argument as the dataclass that its hint names, if it names one."""
    try:
        hint = next(iter(inspect.signature(method, eval_str=True).parameters.values())).annotation
    except NameError:
        return method
    kind = getattr(hint, "__args__", [None])[0] if is_list else hint
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        return method
    cast = Caster(kind)
    if is_list:
        return lambda items, batch: method([cast(it) for it in items], batch)
    return lambda item, *rest: method(cast(item), *rest)


class Component:
    def open(self, context: Context[Any]) -> None:
        """Called once, before anything else. Connections and models are opened here."""

    def close(self) -> None:
        """Called when the engine is done with this copy, unless its process is killed."""


class Bolt[In = Any, State = None](Component, ABC):
    """Processes records. What must outlast a failure belongs in `context.state`."""

    def new_state(self) -> State:
        """A key's first state. Only a bolt that overrides this has state and timers."""
        return None  # type: ignore[return-value]

    @abstractmethod
    def execute(self, record: In, context: Context[State], /) -> None:
        """Called for each record."""

    def timer(self, time: datetime, context: Context[State], /) -> None:
        """Called for a timer that `context.set_timer` has set for this key."""

    def tick(self, context: Context[State], /) -> None:
        """Called at each `tick`, once for each state."""

    def expired(self, context: Context[State], /) -> None:
        """Called with a state that has had no record for `expire_after`, as it is forgotten."""

    def flush(self, context: Context[State], /) -> None:
        """Called with no state before each checkpoint, to emit what it has gathered in itself."""

    def finish(self, context: Context[State], /) -> None:
        """Called when every input has ended, once for each state."""

    @cached_property
    def _execute(self) -> Callable[..., Any]:
        return _typed(self.execute)


class Source[Out = Any, Partition = Any, Position = Any](Component, ABC):
    """Reads partitions, each from a position that the engine keeps and goes back to."""

    @abstractmethod
    def partitions(self) -> Sequence[Partition]:
        """Lists the parts of the input that are read in order. It is called once, in the script."""

    def size(self, partition: Partition, /) -> int | None:
        """How much there is to read, in any unit, if the partition has an end."""
        return None

    @abstractmethod
    def read(
        self, partition: Partition, position: Position | None, /
    ) -> Iterable[tuple[Out, Position] | None]:
        """Yields each item from `position` with the position after it, or `None` to wait a moment.

        At a partition's start, `position` is `None`. The partition ends when this returns.
        """


class Spout(Component, ABC):
    """Brings in records that can't be read again by position, and hears what became of them."""

    @abstractmethod
    def next(self, context: Context, /) -> bool | None:
        """Emits what there is now. It returns `True` once the input has ended."""

    def resume(self, context: Context, /) -> None:
        """Called after `open` if the job has counted what an earlier copy emitted."""
        raise Fatal(
            "the spout starts anew in a job that has counted its earlier records, and it has no "
            "`resume` to go on from them; add one, make it a `Source`, or start again with `--fresh`"
        )

    def ack(self, id: Any, /) -> None:
        """Called when the record with this id, and all that came of it, have been processed."""

    def fail(self, id: Any, /) -> None:
        """Called when that has failed. `next` is called soon after, and can emit it again."""
        raise Fatal(
            "a record has failed, and the spout has no `fail` to send it again; "
            "add one, or make it a `Source`"
        )


class Sink[In = Any](Component, ABC):
    """Writes at once, so it may repeat some records after a failure."""

    @abstractmethod
    def write(self, record: In, /) -> None:
        """Called for each record. It may buffer."""

    def flush(self) -> None:
        """Makes durable what it has buffered."""

    @cached_property
    def _write(self) -> Callable[..., Any]:
        return _typed(self.write)


class TransactionalSink[In = Any](Component, ABC):
    """Writes batches once their checkpoint has committed, and so is exactly-once."""

    @abstractmethod
    def publish(self, records: list[In], batch: str | None, /) -> None:
        """Makes a batch durable. One that comes again has the same name, and must have no effect.

        Without checkpoints, batches have no names.
        """

    @cached_property
    def _publish(self) -> Callable[..., Any]:
        return _typed(self.publish, is_list=True)

"""Streams that are grouped by a key, a window or both."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack

from ._aggregates import Aggregate
from ._code import kind_of, label_of
from ._components import Bolt
from ._graph import BoltOptions, Duration, Function, Options
from ._native import Context
from ._values import Record

if TYPE_CHECKING:
    from ._stream import Stream


class StateOptions(Options, total=False):
    expire_after: Duration


@dataclass
class Folding:
    initial: Callable[[], Any] | None
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any] | None
    names: list[str]

    def result(self, key: list[object], edges: list[datetime], value: object) -> Record:
        record = dict(zip(self.names, key, strict=True))
        if edges:
            record["window_start"], record["window_end"] = edges
        record["value"] = value
        return record


class Stateful(Bolt[Any, Any]):
    def __init__(self, initial: Callable[[], Any], function: Callable[[Any, Any], Any]) -> None:
        self.initial, self.function = initial, function

    def new_state(self) -> Any:
        return self.initial()

    def execute(self, item: Any, context: Context[Any]) -> None:
        context.state, result = self.function(context.state, item)
        if result is not None:
            context.emit(result)


class Grouped[T]:
    """Each result has the key's fields, and a window's `window_start` and `window_end`.

    Without a window, a key's result comes at the end of a bounded input, and on any other at each
    checkpoint at which it has changed.
    """

    def __init__(
        self, stream: Stream[T], keys: dict[str, Any], computed: dict[str, Function]
    ) -> None:
        self._stream, self._keys, self._computed = stream, keys, computed

    def _add(self, label: str, keys: dict[str, object], **rest: Any) -> Stream[Any]:
        return self._stream._add(label, self._keys | keys, computed=self._computed, **rest)

    def window(
        self,
        *,
        tumbling: Duration | None = None,
        sliding: Duration | None = None,
        session: Duration | None = None,
        count: int | None = None,
        every: Duration | int | None = None,
        zone: str | None = None,
    ) -> Grouped[T]:
        """Cuts each key's items into windows of one kind. Sliding ones begin `every` so often."""
        window = {name: it for name, it in locals().items() if name != "self" and it is not None}
        if not window:
            raise ValueError('`window` needs a kind, as in `tumbling="1m"`')
        return Grouped(self._stream, self._keys | {"window": window}, self._computed)

    def aggregate(self, **values: Aggregate | object) -> Stream[Record]:
        """Calculates each `Aggregate` in Rust, as a field of that name. Other keys are options."""
        calls = {name: it for name, it in values.items() if isinstance(it, Aggregate)}
        options = {name: it for name, it in values.items() if name not in calls}
        if both := self._computed.keys() & {it.field for it in calls.values()}:
            raise ValueError(f"the key `{min(both)}` hides the field of that name; rename the key")
        keys = {"use": "aggregate", "values": calls, **options}
        return self._add("aggregate", keys, takes=[it.field for it in calls.values() if it.field])

    def reduce(
        self, function: Callable[[T, T], T], /, **options: Unpack[StateOptions]
    ) -> Stream[Record]:
        """Combines items two at a time, into the field `value`."""
        folding = Folding(None, function, function, self._keys.get("by", []))
        return self._add("reduce", dict(options), kind="fold", own=folding)

    def fold[A](
        self,
        initial: Callable[[], A],
        add: Callable[[A, T], A],
        /,
        merge: Callable[[A, A], A] | None = None,
        **options: Unpack[StateOptions],
    ) -> Stream[Record]:
        """Adds items to what `initial` makes, into the field `value`."""
        if not callable(initial):
            raise TypeError(f"`fold` begins with a function; write `lambda: {initial!r}`")
        if not merge and self._keys.get("window", {}).keys() & {"every", "session"}:
            raise ValueError("windows that slide or grow need a `merge`, which adds two sums")
        folding = Folding(initial, add, merge, self._keys.get("by", []))
        return self._add("fold", dict(options), kind="fold", own=folding)


class Keyed[T](Grouped[T]):
    """Items with equal keys go to one instance, and share a state."""

    def process(self, bolt: Bolt[T, Any], /, **options: Unpack[BoltOptions]) -> Stream[Any]:
        """Has a bolt execute each item, with its key's state."""
        return self._add(label_of(bolt), dict(options), kind=kind_of(bolt, Bolt), own=bolt)

    def map_with_state[S, U](
        self,
        initial: Callable[[], S],
        function: Callable[[S, T], tuple[S, U | None]],
        /,
        **options: Unpack[StateOptions],
    ) -> Stream[U]:
        """`function` returns the key's new state, and an item to emit or `None`."""
        return self._add(
            "map_with_state", dict(options), kind="bolt", own=Stateful(initial, function)
        )

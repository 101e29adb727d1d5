"""Streams, and what can be done to any of them."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from ._casts import Caster
from ._code import kind_of, label_of
from ._columns import by_columns
from ._components import Bolt, Sink, TransactionalSink
from ._fusing import has_edges
from ._graph import BoltOptions, Duration, Node, Options, Step
from ._keyed import Grouped, Keyed
from ._tasks import Tasks
from ._values import Record

if TYPE_CHECKING:
    from ._topology import Topology

type Path = str | os.PathLike[str]


def brokers_or_default(brokers: str | Sequence[str] | None) -> str | Sequence[str]:
    return brokers or os.environ.get("KAFKA_BROKERS", "localhost:9092")


class Stream[T]:
    """Items of one type, which can be read any number of times."""

    def __init__(self, topology: Topology, *nodes: Node) -> None:
        self._topology, self._nodes = topology, nodes

    def _add(self, label: str, keys: Mapping[str, object], **rest: Any) -> Stream[Any]:
        # Any step makes times of a window's edges.
        inputs = self.map(lambda item: item) if "own" in rest and has_edges(self._nodes) else self
        return self._topology._add(Node(label, dict(keys), inputs._nodes, **rest))

    def _step(self, step: Step, options: Options, into: str | None = None) -> Stream[Any]:
        if not callable(step[1]):
            raise TypeError(f"`{step[0]}` takes a function, not {step[1]!r}")
        if inspect.iscoroutinefunction(step[1]):
            raise TypeError(f"`{step[0]}` can't await; give an `async def` to `map_async`")
        return self._add(step[0], options, step=step, into=into)

    def use(self, builtin: str, /, **keys: object) -> Stream[Record]:
        """Any built-in bolt or sink, with the keys that it has in YAML. It runs in Rust."""
        return self._add(builtin.replace(".", "_"), {"use": builtin, **keys})

    def map[U](self, function: Callable[[T], U], /, **options: Unpack[Options]) -> Stream[U]:
        return self._step(("map", function), options)

    def filter(self, test: Callable[[T], object] | str, /, **options: Unpack[Options]) -> Stream[T]:
        """Keeps the items that pass. A test in text is an expression, which runs in Rust."""
        if isinstance(test, str):
            return self._add("filter", {"use": "filter", "where": test, **options})
        return self._step(("filter", test), options)

    @overload
    def flat_map[U](
        self, function: Callable[[T], Iterable[U]], /, **options: Unpack[Options]
    ) -> Stream[U]: ...
    @overload
    def flat_map(
        self, function: Callable[[T], Iterable[object]], /, *, into: str, **options: Unpack[Options]
    ) -> Stream[Record]: ...
    def flat_map(
        self,
        function: Callable[[T], Iterable[object]],
        /,
        *,
        into: str | None = None,
        **options: Unpack[Options],
    ) -> Stream[Any]:
        """Makes any number of items of each. With `into`, each is a record with that one field."""
        return self._step(("flat_map", function), options, into)

    def cast[U](self, kind: type[U], /, **options: Unpack[Options]) -> Stream[U]:
        """Reads records as a dataclass, by its hints. One that doesn't fit is a dead letter."""
        return self._step(("map", Caster(kind)), options)

    def map_batch[U](
        self,
        function: Callable[[list[T]], Iterable[U]],
        /,
        size: int = 1024,
        **options: Unpack[Options],
    ) -> Stream[U]:
        """Gives a function the items that are waiting, up to `size`. It returns one for each."""
        if options.get("on_error") == "set_aside":
            raise ValueError("no one record of a batch can be set aside; check them before it")
        return self._add("map_batch", options, kind="batches", own=(function, max(size, 1)))

    def map_columns(
        self,
        function: Callable[[dict[str, Any]], Mapping[str, Any]],
        /,
        size: int = 1024,
        **options: Unpack[Options],
    ) -> Stream[Record]:
        """The same with a NumPy array for each field. It returns the fields to add or replace."""
        return self.map_batch(by_columns(function), size, **options)

    def map_async[U](
        self,
        function: Callable[[T], Awaitable[U]],
        /,
        concurrency: int = 32,
        timeout: float | timedelta = 30,
        **options: Unpack[Options],
    ) -> Stream[U]:
        """Awaits up to `concurrency` calls at once in each instance, and keeps their order."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        tasks = Tasks(function, concurrency, seconds, options.get("on_error") == "set_aside")
        return self._add("map_async", options, kind="bolt", own=tasks)

    def process(self, bolt: Bolt[T, Any], /, **options: Unpack[BoltOptions]) -> Stream[Any]:
        """Has a bolt execute each item. One with state gets them all, unless given a `grouping`."""
        return self._add(label_of(bolt), options, kind=kind_of(bolt, Bolt), own=bolt)

    def key_by(
        self, *fields: str | Callable[[T], object], **named: Callable[[T], object]
    ) -> Keyed[T]:
        """Groups by fields, or by what functions give. The result of an unnamed one is `key`."""
        computed = dict(zip(["key"], filter(callable, fields), strict=False)) | named
        names = [it if isinstance(it, str) else "key" for it in fields] + list(named)
        if not names or len(set(names)) < len(names):
            raise ValueError("`key_by` takes fields or functions, each with a name of its own")
        return Keyed(self, {"by": names}, computed)

    def all(self) -> Grouped[T]:
        """One group of everything, to aggregate, reduce or cut into windows."""
        return Grouped(self, {}, {})

    def union[U](self, *others: Stream[U]) -> Stream[T | U]:
        return Stream(self._topology, *self._nodes, *(node for it in others for node in it._nodes))

    def join(
        self,
        right: Stream[Any],
        /,
        by: str | Sequence[str] | Mapping[str, str],
        *,
        within: Duration | None = None,
        window: Mapping[str, int | Duration] | None = None,
        kind: Literal["inner", "left", "right", "outer"] = "inner",
        **options: Unpack[Options],
    ) -> Stream[Record]:
        """Joins records with equal fields: `within` a time, by `window`, or else as to a table."""
        right = right.map(lambda item: item) if right._nodes == self._nodes else right
        sides = [it if len(it._nodes) == 1 else it.map(lambda item: item) for it in (self, right)]
        keys = {"by": by, "within": within, "kind": kind} | ({"window": window} if window else {})
        return sides[0].union(sides[1]).use("join", **keys, **options)

    def print(self, **keys: object) -> None:
        """Prints JSON lines, or another `format`."""
        self.use("stdout", **keys)

    def write_file(self, path: Path, /, **keys: object) -> None:
        """Writes parts into a folder, exactly once."""
        self.use("file.write", path=path, **keys)

    def write_kafka(
        self, topic: str, /, brokers: str | Sequence[str] | None = None, **keys: object
    ) -> None:
        self.use("kafka.write", topic=topic, brokers=brokers_or_default(brokers), **keys)

    def write_postgres(self, url: str, /, table: str, **keys: object) -> None:
        self.use("postgres.write", url=url, table=table, **keys)

    def write_redis(self, url: str, /, key: str, **keys: object) -> None:
        self.use("redis.write", url=url, key=key, **keys)

    def write(
        self, sink: Sink[T] | TransactionalSink[T], /, **options: Unpack[BoltOptions]
    ) -> None:
        self._add(label_of(sink), options, kind=kind_of(sink, Sink, TransactionalSink), own=sink)

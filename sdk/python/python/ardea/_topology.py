"""Builds a topology, and runs it."""

import functools
import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from . import _command, _native
from ._bundle import Bundle
from ._code import Code, describe, kind_of, label_of
from ._components import Source, Spout
from ._fusing import Fusion
from ._graph import Duration, Node, caller, flatten
from ._stream import Path as AnyPath
from ._stream import Stream, brokers_or_default
from ._values import Record, line_of, plain

TIME_KEYS = {it: it for it in ("max_delay", "zone", "idle_after", "max_ahead")} | {
    "time_format": "format"
}


@functools.cache
def parent() -> _native.Parent | None:
    """The `ardea` command, if that has started the script."""
    return _native.Parent.find()


def _with_time(keys: dict[str, object]) -> dict[str, object]:
    """Gathers the keys of event time under `time`, as YAML has them."""
    time = {key: keys.pop(name) for name, key in TIME_KEYS.items() if name in keys}
    if time or isinstance(keys.get("time"), str) and keys["time"] != "clock":
        keys["time"] = {"field": keys.get("time"), **time}
    return keys


def _mark(value: object) -> object:
    """What stands for a value in a digest, and is the same in every run."""
    try:
        near = plain(value)
    except TypeError:
        return str(value) if isinstance(value, Decimal) else type(value).__name__
    return repr(near) if isinstance(near, bytes) else near


class Items(Source[Any, str, int]):
    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def partitions(self) -> list[str]:
        """Other items are another partition, so that a job never resumes in their midst."""
        text = json.dumps(self.items, default=_mark, skipkeys=True)
        return [f"{len(self.items)} items, {hashlib.sha256(text.encode()).hexdigest():.16}"]

    def size(self, partition: str) -> int:
        return len(self.items)

    def read(self, partition: str, position: int | None) -> Iterator[tuple[Any, int]]:
        return ((self.items[at], at + 1) for at in range(position or 0, len(self.items)))


class Topology:
    """A graph of components. The script runs once, and each instance gets a copy of its own code.

    Any source takes `time` (a field, or `"clock"`), `max_delay`, `time_format`, `zone`,
    `idle_after`, `max_ahead` and `rate`, and a connector also the keys that it has in YAML.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        guarantee: Literal["exactly-once", "at-least-once", "at-most-once"] = "exactly-once",
        containers: int | None = None,
        packing: str | dict[str, object] | None = None,
        files: Sequence[AnyPath] = (),
        **config: Duration | int,
    ) -> None:
        """`files` are shipped with the code, and `config` has the keys of YAML's `config`."""
        self._place = caller()
        self.name = name or re.sub(r"[^\w-]", "-", Path(str(self._place["file"])).stem)
        self._keys = {
            "guarantee": guarantee,
            "containers": containers,
            "packing": packing,
            "config": config,
        }
        self._files = [Path(it) for it in files]
        self._nodes: list[Node] = []
        self._variables: list[str] = []

    def _add(self, node: Node) -> Stream[Any]:
        self._nodes.append(node)
        return Stream(self, node)

    def setting(self, name: str, default: str | None = None) -> str:
        """The value of `--set NAME=VALUE`."""
        self._variables.append(name)
        asker = parent()
        value = asker.values.get(name, default) if asker else default
        if value is None:
            raise KeyError(f"`{name}` isn't set; start this with `ardea run` and `--set {name}=…`")
        return value

    def use(self, builtin: str, /, **keys: object) -> Stream[Record]:
        """Any built-in source, with the keys that it has in YAML."""
        return self._add(Node(builtin.replace(".", "_"), {"use": builtin, **_with_time(keys)}))

    def read_file(self, path: AnyPath, /, **keys: object) -> Stream[Record]:
        """Reads JSON lines, CSV or text from a file, a folder or a pattern."""
        return self.use("file.read", path=path, **keys)

    def read_lines(self, path: AnyPath, /, **keys: object) -> Stream[str]:
        return self.read_file(path, format="text", **keys).map(line_of)

    def read_kafka(
        self,
        topic: str | Sequence[str],
        /,
        brokers: str | Sequence[str] | None = None,
        **keys: object,
    ) -> Stream[Record]:
        """Without `brokers`, they are those of `KAFKA_BROKERS`, or else `localhost:9092`."""
        return self.use("kafka.read", topic=topic, brokers=brokers_or_default(brokers), **keys)

    def read_postgres(self, url: str, /, table: str, **keys: object) -> Stream[Record]:
        return self.use("postgres.read", url=url, table=table, **keys)

    def read_mysql(self, url: str, /, table: str, **keys: object) -> Stream[Record]:
        return self.use("mysql.read", url=url, table=table, **keys)

    def read_items[T](self, items: Iterable[T], /, **keys: object) -> Stream[T]:
        """Reads items that the script has in memory."""
        return self.source(Items(list(items)), **keys)

    def source[T](self, source: Source[T], /, **keys: object) -> Stream[T]:
        return self._add(
            Node(label_of(source), _with_time(keys), kind=kind_of(source, Source), own=source)
        )

    def spout(self, spout: Spout, /, **keys: object) -> Stream[Any]:
        return self._add(Node(label_of(spout), keys, kind=kind_of(spout, Spout), own=spout))

    def run(self, *, fresh: bool = False, resume: bool = False) -> None:
        """Runs it until its inputs end. Ctrl-C stops it at a checkpoint, for the next run to resume.

        `fresh` discards an interrupted job, and `resume` goes on with one that has changed. If
        `ardea` started the script, this hands over the topology and never returns.
        """
        if asker := parent():
            outline = self._outline(json.loads(asker.site))
            sys.stdout.flush()
            asker.answer(outline)
        self._run(["--fresh"] * fresh + ["--resume"] * resume)

    def _run(self, options: list[str], home: Path | None = None) -> None:
        with tempfile.TemporaryDirectory(prefix="ardea-") as scratch:
            path = Path(scratch, "topology.outline")
            path.write_text(self._outline({"scratch": scratch}))
            _command.run([str(path), *options], home)

    def _outline(self, site: dict[str, Any]) -> str:
        fusion, bundle = (
            Fusion(self._nodes),
            Bundle(Path(str(self._place["file"])).parent, self._files),
        )
        values = [(*it, self._place) for it in flatten([], {"name": self.name, **self._keys})]
        parts = {}
        for group in fusion.groups:
            head, keys = group.head, {**group.keys, "from": [it.name for it in group.inputs]}
            if not head.is_builtin:
                keys |= {"use": "python", "class": group.name}
                kind, layout = "filters" if group.passes else head.kind, group.layout
                steps = group.steps(fusion.mirrors(group))
                code = Code(
                    kind,
                    bundle.copier(head.own, head.place),
                    steps,
                    layout.computed,
                    layout.optional,
                )
                bundle.add(group.name, code, head.place)
                parts[group.name] = describe(kind, head.own, layout.fields)
            values += [(*it, head.place) for it in flatten(["components", group.name], keys)]
        return bundle.outline(
            {"values": values, "variables": self._variables, "parts": parts}, site
        )

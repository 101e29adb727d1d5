"""Tests of a stream in real processes, and of one bolt in the test's own."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from . import _command, _native
from ._bundle import Bundle
from ._code import Code
from ._components import Bolt, TransactionalSink
from ._graph import caller
from ._stream import Stream
from ._values import Record, as_record


class Collected[T](list[T]):
    """A stream's items, and the records that the job set aside."""

    dead_letters: list[Record]


class Collect(TransactionalSink):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def publish(self, items: list[Any], batch: str | None) -> None:
        if batch is None or not any(self.folder.glob(f"*-{batch}")):
            (self.folder / "part").write_bytes(_native.dump(items, True))
            (self.folder / "part").rename(self.folder / f"{time.time_ns()}-{batch}")


def collect[T](stream: Stream[T], *, crash_test: bool = False) -> Collected[T]:
    """Runs the stream's topology to its end, apart from any other job.

    With `crash_test`, each source and sink is killed at every step of a commit on the way.
    """
    topology, items = stream._topology, Collected[T]()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        stream.write(Collect(home), parallelism=1)
        try:
            topology._run(["--crash-test"] * crash_test, home)
        finally:
            topology._nodes.pop()
        for batch in sorted(home.glob("[0-9]*-*")):
            items += _native.load(batch.read_bytes(), True)
        command = [_command.find(), "dead-letters", topology.name]
        letters = subprocess.run(
            command, env={"ARDEA_HOME": folder}, capture_output=True, check=True
        ).stdout
    items.dead_letters = [json.loads(it) for it in letters.splitlines()]
    return items


class BoltTest:
    """Feeds items to one bolt. Each method returns what the bolt has emitted meanwhile.

    Before each call the bolt is a new copy and its state has been saved and read back, as after a
    failure. So one that keeps a count in itself fails its first test, unless `keep_bolt`.
    """

    def __init__(
        self,
        bolt: Bolt[Any, Any],
        key: str | Callable[[Any], object] | None = None,
        *,
        keep_bolt: bool = False,
    ) -> None:
        self._key, self._emitted = key, list[bytes]()
        build = Bundle(Path(), []).copier(bolt, caller())
        code = Code(
            "bolt", build, [("filter", lambda it: self._emitted.append(_native.dump(it, True)))]
        )
        self._test = _native.BoltTest(code, ["key"] if key else [], keep_bolt)

    def _take(self) -> list[Any]:
        emitted, self._emitted = self._emitted, []
        return [_native.load(it, True) for it in emitted]

    def send(self, *items: object, time: datetime | None = None) -> list[Any]:
        for item in items:
            key = self._key(item) if callable(self._key) else as_record(item).get(self._key or "")
            self._test.send(
                _native.dump(key, False) * bool(self._key) + _native.dump(item, True), time
            )
        return self._take()

    def advance(self, time: datetime, *, clock: bool = False) -> list[Any]:
        """Moves the watermark or the clock on, which fires the timers before it."""
        self._test.advance(time, clock)
        return self._take()

    def tick(self) -> list[Any]:
        self._test.tick()
        return self._take()

    def finish(self) -> list[Any]:
        """Ends the input."""
        self._test.finish()
        return self._take()

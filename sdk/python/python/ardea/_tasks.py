"""The bolt behind `map_async`, with an event loop on a thread of its own."""

import functools
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any
lazy import asyncio

from ._components import Bolt
from ._errors import BadRecord, Fatal, describe
from ._native import Context, Ticket


class Tasks(Bolt):
    def __init__(
        self,
        function: Callable[[Any], Awaitable[Any]],
        concurrency: int,
        timeout: float,
        sets_aside: bool,
    ) -> None:
        if concurrency < 1:
            raise ValueError("`concurrency` must be at least 1")
        self.function, self.concurrency = function, concurrency
        self.timeout, self.sets_aside = timeout, sets_aside

    def open(self, context: Context) -> None:
        self.room = threading.Semaphore(self.concurrency)
        self.pending: deque[tuple[asyncio.Task[Any], Ticket, object]] = deque()
        self.loop = _event_loop()

    def execute(self, item: object, context: Context) -> None:
        self.room.acquire()
        self.loop.call_soon_threadsafe(self._start, item, context.hold())

    def finish(self, context: Context) -> None:
        for _ in range(self.concurrency):
            self.room.acquire()

    def close(self) -> None:
        self.loop.call_soon_threadsafe(lambda: [it[0].cancel() for it in self.pending])

    def _start(self, item: object, ticket: Ticket) -> None:
        task = self.loop.create_task(self._call(item))
        self.pending.append((task, ticket, item))
        task.add_done_callback(self._hand_on)

    async def _call(self, item: object) -> object:
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await self.function(item)
        except TimeoutError:
            if not limit.expired():
                raise
        raise TimeoutError(f"the call took over its `timeout` of {self.timeout} s")

    def _hand_on(self, _: object) -> None:
        while self.pending and self.pending[0][0].done():
            task, ticket, item = self.pending.popleft()
            try:
                ticket.emit(task.result())
                ticket.ack()
            except BaseException as error:
                if self.sets_aside and not isinstance(error, Fatal):
                    ticket.fail(BadRecord(describe(error)[1]), item)
                else:
                    error.add_note(f"the item was {item!r:.300}")
                    ticket.fail(error, item)
            self.room.release()


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """It outlasts rewinds, since the function's clients are tied to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop

from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn, final

@final
class Context[State = None]:
    """A component's view of the engine during one call."""

    state: State
    """What the engine keeps for this call's key. Assign to it, or change it in place."""
    @property
    def key(self) -> Any:
        """The key whose state this call has. One of several fields is a tuple."""
    @property
    def time(self) -> datetime:
        """The event time of the record or the timer in hand. It is `None` without event time."""
    @property
    def watermark(self) -> datetime:
        """No record that is yet to come is earlier than this. It is `None` before the first."""
    @property
    def name(self) -> str: ...
    @property
    def index(self) -> int: ...
    @property
    def parallelism(self) -> int: ...
    def emit(self, item: object, /, *, id: object = None) -> None:
        """Emits an item. With an `id`, a spout hears what became of it."""
    def clear(self) -> None:
        """Forgets this call's state when the call returns. Its timers stay."""
    def set_timer(self, time: datetime, /, *, clock: bool = False) -> None:
        """Has `timer` called for this key once the watermark, or the clock, has passed `time`."""
    def cancel_timer(self, time: datetime, /, *, clock: bool = False) -> None: ...
    def hold(self) -> Ticket:
        """Keeps the record pending after this call, until the ticket is acked or failed."""
    def count(self, name: str, amount: int = 1) -> None:
        """Adds to a counter."""
    def gauge(self, name: str, value: float) -> None: ...

@final
class Ticket:
    """A record that is pending. Any thread may use it, and checkpoints wait for it."""

    def emit(self, item: object) -> None: ...
    def ack(self) -> None: ...
    def fail(self, error: BaseException, record: object = None) -> None:
        """Acts as if the bolt had raised `error`. A `BadRecord` makes a dead letter of `record`."""

@final
class Parent:
    values: dict[str, str]
    site: str
    @staticmethod
    def find() -> Parent | None: ...
    def answer(self, outline: str) -> NoReturn: ...
    def refuse(self, place: str, message: str) -> NoReturn: ...

@final
class BoltTest:
    def __init__(self, code: object, key: list[str], keeps_bolt: bool) -> None: ...
    def send(self, values: bytes, time: datetime | None) -> None: ...
    def advance(self, time: datetime, clock: bool) -> None: ...
    def tick(self) -> None: ...
    def finish(self) -> None: ...

def describe(value: object) -> str: ...
def dump(value: object, exact: bool) -> bytes: ...
def load(bytes: bytes, exact: bool) -> Any: ...
def outline(json: str, command: list[str], files: list[str]) -> str: ...
def serve(load: Callable[[], object], at_exit: Callable[[], object]) -> None: ...

"""Reduces values to the built-in types that the native half encodes, and builds them again."""

import dataclasses
import functools
import importlib
import io
import operator
import pickle
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from os import PathLike, fspath
from typing import Any
from uuid import UUID

type Record = dict[str, Any]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
LATEST = datetime.max.replace(tzinfo=UTC)

# As a first step, the native half does this without making the record.
line_of = operator.itemgetter("line")

# What finds each class that can't be imported, such as one of the script's.
CLASSES: dict[str, Callable[[], type]] = {}


def to_datetime(micros: int | None) -> datetime | None:
    if micros is None:
        return None
    return EPOCH + MICROSECOND * min(micros, to_micros(LATEST))


def to_micros(moment: datetime) -> int:
    """A `datetime` with no zone is in UTC, so that every host agrees."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // MICROSECOND


def number(digits: str) -> int | float | Decimal:
    """A number from JSON or a database: a float, unless that would lose some of its digits."""
    if digits.lstrip("-").isdigit():
        return int(digits)
    exact, near = Decimal(digits), float(digits)
    places = len(exact.as_tuple().digits) - 1
    return near if exact in (Decimal(repr(near)), Decimal(f"{near:.{places}e}")) else exact


def digits(value: Decimal) -> str:
    if not value.is_finite():
        raise TypeError(f"the `Decimal` {value} isn't a number")
    return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)


def plain(value: Any) -> object:
    """The nearest thing that other languages know."""
    match value:
        case Enum():
            return value.value
        case int() if not -(2**63) <= value < 2**64:
            raise TypeError(f"an `int` of {value.bit_length()} bits is too large; the limit is 64")
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat().removesuffix("+00:00") + "Z"
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case UUID():
            return str(value)
        case PathLike():
            return fspath(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case _ if hasattr(value, "__array__") and hasattr(value, "tolist"):
            return value.tolist()
    if (record := _fields(value)) is not None:
        return record
    bases: tuple[Any, ...] = str, int, float, list, tuple
    for base in bases:
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"its type is `{type(value).__qualname__}`, which other components can't read")


def _fields(value: Any) -> Record | None:
    if isinstance(value, Mapping):
        return dict(value)
    if names := _field_names(value.__class__):
        return {name: getattr(value, name) for name in names}
    return None


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(it.name for it in dataclasses.fields(kind))
    return tuple(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else ()


def as_record(item: object) -> Record:
    """An item's fields. One that has none becomes the field `value`."""
    record = _fields(item)
    return {"value": item} if record is None else record


@functools.cache
def name_class(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    CLASSES[name] = lambda: kind
    return name


def find_class(name: str) -> Any:
    if name in CLASSES:
        return CLASSES[name]()
    module, path = name.split(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


class _Pickler(pickle.Pickler):
    """Names classes and leaves out their code, so that new code can read what old code saved."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and (
            value.__module__ == "__main__" or "<locals>" in value.__qualname__
        ):
            return find_class, (name_class(value),)
        return NotImplemented


def freeze(value: Any) -> tuple[str, object]:
    """A tag and the content from which `thaw` gives an equal value of the same type."""
    kind = value.__class__
    if kind in (set, frozenset):
        return f"${kind.__name__}", list(value)
    if kind is dict:
        return "$dict", [list(it) for it in value.items()]
    if kind is bytes:
        return "$bytes", b64encode(value).decode()
    if kind is Decimal:
        return "$decimal", str(value)
    if kind is datetime and value.tzinfo in (UTC, None):
        return "$datetime", value.isoformat()
    if hasattr(kind, "__dataclass_fields__"):
        fields = {name: getattr(value, name) for name in _field_names(kind)}
        return f"${name_class(kind)}", fields | getattr(value, "__dict__", {})
    try:
        _Pickler(pickled := io.BytesIO()).dump(value)
    except Exception as error:
        raise TypeError(f"its type is `{kind.__qualname__}`, and {error}") from None
    return "$pickle", pickled.getvalue()


_THAWS: dict[str, Callable[[Any], object]] = {
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$bytes": b64decode,
    "$decimal": Decimal,
    "$datetime": datetime.fromisoformat,
    "$pickle": pickle.loads,
}


def thaw(tag: str, content: Any) -> object:
    return (_THAWS.get(tag) or _THAWS.setdefault(tag, _dataclass(tag[1:])))(content)


def _dataclass(name: str) -> Callable[[Record], object]:
    """Builds instances without `__init__`. A field that is new in the class gets its default."""
    kind = find_class(name)
    fields = {it.name: it for it in dataclasses.fields(kind)}

    def build(saved: Record) -> object:
        instance = object.__new__(kind)
        for field in (fields[it] for it in fields.keys() - saved.keys()):
            if callable(field.default_factory):
                saved[field.name] = field.default_factory()
            elif field.default is dataclasses.MISSING:
                raise TypeError(f"a saved `{name}` has no `{field.name}`; give that a default")
            else:
                saved[field.name] = field.default
        if hasattr(instance, "__dict__"):
            vars(instance).update(saved)
        else:
            for it in fields:
                object.__setattr__(instance, it, saved[it])
        return instance

    return build

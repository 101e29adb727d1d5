"""Builds dataclasses, and other types that a record can't hold, from type hints."""

import dataclasses
import functools
import typing
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

from ._errors import BadRecord

type Cast = Callable[[Any], Any]


class Caster:
    """Reads items as one type. One that doesn't fit is a `BadRecord`."""

    def __init__(self, kind: type) -> None:
        self.kind = kind

    def __call__(self, item: object) -> Any:
        try:
            return _cast(self.kind)(item)
        except (TypeError, ValueError, ArithmeticError) as error:
            raise BadRecord(f"it isn't of type `{self.kind.__name__}`: {error}") from None


def _same(value: object) -> object:
    return value


def _checked(kind: type, sources: type | tuple[type, ...], convert: Cast) -> Cast:
    def cast(value: object) -> object:
        if type(value) is kind:
            return value
        if isinstance(value, sources) and not isinstance(value, bool):
            return convert(value)
        raise TypeError(f"{value!r:.60} isn't of type `{kind.__name__}`")

    return cast


def _exact_float(value: int | Decimal) -> float:
    if isinstance(value, int) and float(value) != value:
        raise ValueError(f"a `float` can't hold {value} exactly")
    return float(value)


def _record(kind: Any) -> Cast:
    hints = typing.get_type_hints(kind)
    names = getattr(kind, "_fields", ()) or [it.name for it in dataclasses.fields(kind) if it.init]

    def cast(record: dict[str, Any]) -> object:
        fields = {}
        for name in names:
            try:
                if name in record:
                    fields[name] = _cast(hints.get(name))(record[name])
            except (TypeError, ValueError) as error:
                raise ValueError(f"in `{name}`, {error}") from None
        return kind(**fields)

    return _checked(kind, dict, cast)


@functools.cache
def _cast(hint: Any) -> Cast:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Union and len(parts) == 2 and NoneType in parts:
        inner = _cast(parts[parts[0] is NoneType])
        return lambda value: None if value is None else inner(value)
    if isinstance(hint, typing.TypeAliasType):
        return lambda value: _cast(hint.__value__)(value)
    if not isinstance(kind, type):
        return _same
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _record(kind)
    if kind is tuple and parts and ... not in parts:
        return lambda all: tuple(_cast(part)(it) for part, it in zip(parts, all, strict=True))
    if kind in (list, set, frozenset, tuple):
        each = _cast(parts[0]) if parts else _same
        return _checked(Collection, (list, kind), lambda it: kind(map(each, it)))
    if kind is dict and parts:
        key, value = map(_cast, parts)
        return lambda all: {key(k): value(v) for k, v in dict(all).items()}
    if issubclass(kind, (datetime, date, time)):
        return _checked(kind, str, kind.fromisoformat)
    if issubclass(kind, (Enum, UUID, PurePath)):
        return _checked(kind, (str, int), kind)
    scalars: dict[type, Cast] = {
        float: _checked(float, (int, Decimal), _exact_float),
        Decimal: _checked(Decimal, (int, float, str), lambda it: Decimal(str(it))),
        timedelta: _checked(timedelta, (int, float), lambda it: timedelta(seconds=it)),
    }
    return scalars.get(kind, _checked(kind, (), _same) if kind in (str, int, bool) else _same)

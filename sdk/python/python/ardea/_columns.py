"""A batch of records as NumPy arrays, and back."""

from collections.abc import Callable, Mapping
from typing import Any

lazy import numpy

from ._graph import Function
from ._values import Record, as_record


def _column(values: list[Any]) -> Any:
    """An array that holds each value exactly, if need be as an object."""
    try:
        column = numpy.array(values)
        if column.dtype.kind in "biu" or column.tolist() == values:
            return column
    except ValueError:
        pass
    return numpy.fromiter(values, float if {*map(type, values)} == {float} else object)


def by_columns(function: Callable[[dict[str, Any]], Mapping[str, Any]]) -> Function:
    def call(items: list[object]) -> list[Record]:
        records = [as_record(it) for it in items]
        names = dict.fromkeys(name for it in records for name in it)
        columns = {name: _column([it.get(name) for it in records]) for name in names}
        given = {name: it.copy() for name, it in columns.items()}
        for name, column in function(dict(given)).items():
            if len(column) != len(records):
                raise ValueError(f"`{name}` has {len(column)} values, for {len(records)} records")
            if column is not given.get(name) or not numpy.array_equal(given[name], columns[name]):
                for record, value in zip(records, numpy.asarray(column).tolist(), strict=True):
                    record[name] = value
        return records

    return call

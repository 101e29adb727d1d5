"""The aggregates that run in Rust. Each passes over nulls, and gives one result in any order."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Aggregate:
    function: str
    field: str = ""

    def __str__(self) -> str:
        return f"{self.function}({self.field})"


def count(field: str = "") -> Aggregate:
    """How many records there are, or how many have this field."""
    return Aggregate("count", field)


def count_distinct(field: str) -> Aggregate:
    return Aggregate("count_distinct", field)


def sum(field: str) -> Aggregate:
    """The exact sum, rounded once."""
    return Aggregate("sum", field)


def avg(field: str) -> Aggregate:
    return Aggregate("avg", field)


def min(field: str) -> Aggregate:
    return Aggregate("min", field)


def max(field: str) -> Aggregate:
    return Aggregate("max", field)

"""Fast, exactly-once stream processing.

A `Topology` reads from sources into `Stream`s. Its functions and classes run in processes of their
own, and its connectors, windows, joins and aggregates run in Rust.
"""

from ._aggregates import Aggregate, avg, count, count_distinct, max, min, sum
from ._components import Bolt, Sink, Source, Spout, TransactionalSink
from ._errors import BadRecord, EncodingError, Fatal, JobError, Unavailable
from ._keyed import Grouped, Keyed
from ._native import Context, Ticket
from ._stream import Stream
from ._topology import Topology
from ._values import Record
from ._worker import path

__all__ = [
    "Aggregate",
    "BadRecord",
    "Bolt",
    "Context",
    "EncodingError",
    "Fatal",
    "Grouped",
    "JobError",
    "Keyed",
    "Record",
    "Sink",
    "Source",
    "Spout",
    "Stream",
    "Ticket",
    "Topology",
    "TransactionalSink",
    "Unavailable",
    "avg",
    "count",
    "count_distinct",
    "max",
    "min",
    "path",
    "sum",
]

"""The same jobs on Bytewax, with no recovery: `on_bytewax.py JOB PROCESSES FOLDER`."""

import os
import socket
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import bytewax.operators as op
import orjson
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.operators import windowing
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main

START = datetime(2026, 1, 1, tzinfo=UTC)
WINDOW = timedelta(seconds=10)
# Whatever Bytewax itself prints goes to stderr.
ROWS = os.dup(1)
os.dup2(2, 1)


class Lines(DynamicSink, StatelessSinkPartition):
    """Writes whole lines, in pieces that a pipe doesn't mix with another process's."""

    def build(self, *_):
        return self

    def write_batch(self, rows):
        for at in range(0, len(rows), 32):
            os.write(ROWS, b"".join(orjson.dumps(it) + b"\n" for it in rows[at : at + 32]))


def wordcount(lines):
    words = op.flat_map("words", lines, lambda line: line.split())
    counts = op.count_final("counts", words, lambda word: word)
    return op.map("rows", counts, lambda it: {"word": it[0], "count": it[1]})


def clicks(lines):
    def row(result):
        page, (window, (clicks, revenue)) = result
        start = f"{START + window * WINDOW:%Y-%m-%dT%H:%M:%SZ}"
        return {"page": page, "window_start": start, "clicks": clicks, "revenue": revenue}

    def paid(batch):
        return [(it["page"], it) for it in map(orjson.loads, batch) if it["amount"] > 0]

    # A clock that stands still makes lateness depend on the data alone, and saves time.
    clock = windowing.EventClock(
        lambda it: datetime.fromtimestamp(it["ts"] / 1000, UTC),
        timedelta(seconds=1),
        now_getter=lambda: START,
        to_system_utc=lambda _: None,
    )
    totals = windowing.fold_window(
        "totals",
        op.flat_map_batch("paid", lines, paid),
        clock,
        windowing.TumblingWindower(WINDOW, START),
        lambda: (0, 0),
        lambda total, click: (total[0] + 1, total[1] + click["amount"]),
        lambda one, other: (one[0] + other[0], one[1] + other[1]),
        ordered=False,
    )
    return op.map("rows", totals.down, row)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


job, processes, folder = sys.argv[1:]
flow = Dataflow(job)
lines = op.input("lines", flow, DirSource(Path(folder), batch_size=10_000))
op.output("out", globals()[job](lines), Lines())
if processes == "1":
    cli_main(flow)
else:
    addresses, child = [free_address(), free_address()], os.fork()
    cli_main(flow, process_id=int(child == 0), addresses=addresses)
    if child:
        os.waitpid(child, 0)

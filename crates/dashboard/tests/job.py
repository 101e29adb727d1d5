"""A job with a slow bolt, and with markup in its tuples, its log, a dead letter and a failure."""

import logging
import os
import time
from pathlib import Path

import ardea

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
CRASHED = Path(os.environ["ARDEA_HOME"], "crashed")


def check(row: ardea.Record) -> ardea.Record:
    if not CRASHED.exists():
        CRASHED.touch()
        raise ValueError(f"crashed on {MARKUP}")
    if row["n"] == 3:
        logging.getLogger(__name__).warning("saw %s", MARKUP)
        raise ardea.BadRecord(f"refused {MARKUP}")
    return row


def slow(row: ardea.Record) -> ardea.Record:
    time.sleep(0.02)
    return row


topology = ardea.Topology("clicks")
(
    topology.use("generate", name="numbers", rate=100, fields={"n": "n", "page": repr(MARKUP)})
    .map(check, name="check", parallelism=1)
    .map(slow, name="slow", parallelism=1)
    .key_by("page")
    .aggregate(views=ardea.count(), name="views", parallelism=1)
    .write_file(CRASHED.with_name("views"), name="out")
)
topology.run()

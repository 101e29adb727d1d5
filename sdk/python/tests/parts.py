"""Classes for topologies in other languages, and as a script the window cases."""

import dataclasses
import operator
from datetime import datetime

import ardea


@dataclasses.dataclass
class Sample:
    n: int
    text: str
    least: int
    most: int
    real: float
    flag: bool
    bytes: bytes
    maybe: str | None
    lists: tuple[list[int], ...]
    map: dict[str, float]
    time: datetime
    seen: int


class Relay(ardea.Bolt):
    def new_state(self):
        return {"seen": 0}

    def execute(self, sample: Sample, context):
        assert sample.time.microsecond == sample.n and context.key == (sample.text, sample.least)
        context.state["seen"] += 1
        context.emit(dataclasses.replace(sample, seen=sample.seen + context.state["seen"]))


class Echo(ardea.Bolt):
    def execute(self, record, context):
        context.emit(record)


class Where(ardea.Bolt):
    def execute(self, record, context):
        context.emit({"n": record["n"], "owner": context.index})


class Numbers(ardea.Source):
    def __init__(self, count: int):
        self.count = count

    def partitions(self):
        return [0]

    def size(self, partition):
        return self.count

    def read(self, partition, position):
        for n in range(position or 0, self.count):
            yield {"n": n, "owner": 0}, n + 1


if __name__ == "__main__":
    topology = ardea.Topology("mixed")
    kinds = "tumbling", "sliding", "every", "session", "zone"
    events = topology.read_file("in.jsonl", time="t", max_delay="0s", name="in")
    windows = events.key_by(k=operator.itemgetter("k")).window(
        **{it: topology.setting(it, "") or None for it in kinds}
    )
    if topology.setting("job") == "fold":
        counts = windows.fold(int, lambda n, _: n + 1, operator.add)
        counts.map(lambda row: {"n": row.pop("value"), **row}).print()
    else:
        windows.aggregate(n=ardea.count()).map(lambda row: row).print()
    topology.run()

"""Passes JSON records through some steps, and counts them by a field."""

import ardea

topology = ardea.Topology("chain")
records = topology.read_file(topology.setting("input"), format="jsonl")
for _ in range(int(topology.setting("bolts"))):
    records = records.map(lambda record: record | {"n": record["n"] + 1})
records.key_by("word").aggregate(count=ardea.count()).print()
topology.run()

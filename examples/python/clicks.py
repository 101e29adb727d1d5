"""Each page's paid clicks and revenue, by the minute: `python clicks.py clicks.jsonl`."""

import sys

import ardea

if len(sys.argv) != 2:
    sys.exit("usage: clicks.py FILE")

topology = ardea.Topology("clicks")
(
    topology.read_file(sys.argv[1], time="ts", max_delay="10s")
    .filter(lambda click: click["amount"] > 0)
    .key_by("page")
    .window(tumbling="1m")
    .aggregate(clicks=ardea.count(), revenue=ardea.sum("amount"))
    .print()
)
topology.run()

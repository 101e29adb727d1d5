"""The jobs that keep their state in Python, and the clicks: `on_ardea.py JOB FOLDER`."""

import sys

import ardea


class Count(ardea.Bolt):
    def new_state(self):
        return 0

    def execute(self, word, context):
        context.state += 1

    def finish(self, context):
        context.emit({"word": context.key, "count": context.state})


def add(total, click):
    return total[0] + 1, total[1] + click["amount"]


def flatten(row):
    row["clicks"], row["revenue"] = row.pop("value")
    return row


job, folder = sys.argv[1:]
topology = ardea.Topology(job)
if job == "bolt":
    words = topology.read_lines(folder).flat_map(
        lambda line: line.split(), into="word", parallelism=2
    )
    words.key_by("word").process(Count()).print()
else:
    clicks = topology.read_file(
        folder, time="ts", time_format="millis", max_delay="1s", parallelism=2
    )
    windows = clicks.filter(lambda click: click["amount"] > 0).key_by("page").window(tumbling="10s")
    if job == "fold":
        windows.fold(lambda: (0, 0), add).map(flatten).print()
    else:
        windows.aggregate(clicks=ardea.count(), revenue=ardea.sum("amount")).print()
topology.run()

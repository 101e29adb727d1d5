"""Components of pystorm's. The first argument chooses one."""

import os
import sys
import time
from pathlib import Path

from pystorm import BatchingBolt, Bolt, ReliableSpout


class Split(Bolt):
    def initialize(self, conf, context):
        self.pause = conf.get("pause", 0)

    def process(self, tup):
        time.sleep(self.pause / 1000)
        if tup.values.line == "hang" and not Path("hung").exists():
            Path("hung").write_text(str(os.getpid()))
            time.sleep(1000)
        if tup.values.line == "garbage":
            os.write(1, b"Hello there\n")
        if tup.values.line == "exit":
            os._exit(1)
        if tup.values.line == "raise":
            raise ValueError("no such line")
        for word in tup.values.line.split():
            self.emit([word], need_task_ids=word == "b")


class Batches(BatchingBolt):
    ticks_between_batches = 0

    def process_batch(self, key, tups):
        self.emit([len(tups)])


class Numbers(ReliableSpout):
    next = 0

    def next_tuple(self):
        if self.next < 500:
            self.emit([self.next], tup_id=str(self.next))
            self.next += 1

    def ack(self, tup_id):
        super().ack(tup_id)
        if not self.unacked_tuples and self.next == 500:
            Path("acked").touch()


globals()[sys.argv[1]]().run()

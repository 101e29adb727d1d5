"""Counts the words of a file: `python wordcount.py book.txt`."""

import sys

import ardea

if len(sys.argv) != 2:
    sys.exit("usage: wordcount.py FILE")

topology = ardea.Topology("wordcount")
(
    topology.read_lines(sys.argv[1], name="lines")
    .flat_map(lambda line: line.split(), into="word", name="words")
    .key_by("word")
    .aggregate(count=ardea.count(), name="counts")
    .print(name="out")
)
topology.run()

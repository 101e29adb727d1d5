"""Counts the words of a file."""

import sys
from typing import Any

import ardea


def count(lines: ardea.Stream[str]) -> ardea.Stream[Any]:
    words = lines.flat_map(str.split, into="word", name="words")
    return words.key_by("word").aggregate(count=ardea.count(), name="counts")


if __name__ == "__main__":
    topology = ardea.Topology("NAME")
    path = sys.argv[1] if len(sys.argv) > 1 else "input.txt"
    count(topology.read_lines(path, name="lines")).print(name="out")
    topology.run()

"""From nodes to components. Neighbouring steps share one, and each gets its tuples' layout."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ._code import has_state
from ._graph import Function, Node, Step
from ._values import as_record

CARRIED = "*python"
ENDS = ("source", "spout")
# Where order can't matter, a component has an instance for each core, up to this many.
MOST = 8


@dataclass
class Layout:
    """What a reader needs of its sender's tuples."""

    fields: list[str] | None
    """`None` is all of a record's own."""
    computed: dict[str, Function | None] = field(default_factory=dict)
    optional: list[str] | None = field(default_factory=list)


@dataclass(eq=False)
class Group:
    """A component: a built-in, or Python's code with the steps that follow it."""

    nodes: list[Node]
    keys: dict[str, Any]
    inputs: list[Group] = field(default_factory=list)
    layout: Layout = field(default_factory=lambda: Layout(None, optional=None))
    passes: bool = False
    name: str = ""

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def is_plain(self) -> bool:
        """Whether its tuples' layout is out of Python's hands."""
        return self.head.is_builtin or self.passes

    def steps(self, mirrors: bool) -> list[Step]:
        steps: list[Step] = []
        if self.head.kind == "steps" and has_edges(self.head.inputs):
            steps.append(("map", _with_times))
        for node in self.nodes:
            if node.step:
                steps.append(_mirrored(node.step) if mirrors else node.step)
            if node.into and (
                node is not self.nodes[-1] or self.layout.computed != {node.into: None}
            ):
                steps.append(("map", _wrap(node.into)))
        return steps


def _wrap(name: str) -> Function:
    return lambda item: {name: item}


def has_edges(senders: tuple[Node, ...]) -> bool:
    """Whether the edges of a built-in window may come from them as text."""
    return any(
        has_edges(it.inputs) if it.label == "filter" else it.is_builtin and "window" in it.keys
        for it in senders
    )


def _with_times(record: Any) -> Any:
    for name in ("window_start", "window_end") if isinstance(record, dict) else ():
        if isinstance(record.get(name), str):
            record[name] = datetime.fromisoformat(record[name])
    return record


def _mirrored(step: Step) -> Step:
    """A step on the way from a table's changes to a table that is kept in step with them."""
    kind, function = step

    def keep(record: Any) -> list[Any]:
        operation = record.get("_op") if isinstance(record, dict) else None
        if operation == "delete" or function(record):
            return [record]
        return [record | {"_op": "delete"}] if operation == "update" else []

    def change(record: Any) -> list[Any]:
        operation = record.get("_op") if isinstance(record, dict) else None
        results = [function(record)] if kind == "map" else function(record)
        return [{"_op": operation, **as_record(it)} if operation else it for it in results]

    return "flat_map", keep if kind == "filter" else change


def _wants(reader: Node) -> Layout:
    by = reader.keys.get("by", [])
    computed: dict[str, Function | None] = dict(reader.computed)
    if not reader.is_builtin:
        return Layout([*by, CARRIED], computed)
    if reader.takes is None or not (by or reader.takes):
        return Layout(None, computed, None)
    others = [it for it in dict.fromkeys(reader.takes) if it not in by]
    return Layout([*by, *others], computed, others)


def _keeps_order(reader: Node) -> bool:
    return (
        reader.kind == "fold" or has_state(reader.own) or "count" in reader.keys.get("window", ())
    )


class Fusion:
    def __init__(self, nodes: list[Node]) -> None:
        self.readers: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for sender in node.inputs:
                self.readers[sender].append(node)
        self.groups: list[Group] = []
        self.of: dict[Node, Group] = {}
        for node in nodes:
            self._place(node)
        for group in list(self.groups):
            self._lay_out(group)
        for group in self.groups:
            self._spread(group)
        self._name()

    def _place(self, node: Node) -> None:
        senders = [self.of[it] for it in node.inputs]
        if node.step and len(senders) == 1 and len(self.readers[node.inputs[0]]) == 1:
            group = senders[0]
            # A step must be free to refuse or change its item, with no effect on others or on a state.
            last = group.nodes[-1].step
            if last and last[0] != "flat_map" and not group.keys.keys() & node.keys.keys():
                group.nodes.append(node)
                group.keys |= node.keys
                self.of[node] = group
                return
        self.of[node] = Group([node], dict(node.keys), senders)
        self.groups.append(self.of[node])

    def _lay_out(self, group: Group) -> None:
        last = group.nodes[-1]
        readers = [(it, _wants(it)) for it in self.readers[last]]
        group.passes = (
            all(it.step and it.step[0] == "filter" for it in group.nodes)
            and [it.is_plain for it in group.inputs] == [True]
            and not any(wants.computed for _, wants in readers)
            and not self.mirrors(group)
        )
        if not group.is_plain and readers:
            is_shared = all(wants == readers[0][1] for _, wants in readers)
            group.layout = readers[0][1] if is_shared else Layout([CARRIED])
        for reader, wants in readers:
            if wants.computed if group.is_plain else wants != group.layout:
                adapter = Group(
                    [Node("prepare", {}, (last,), place=reader.place)], {}, [group], wants
                )
                inputs = self.of[reader].inputs
                inputs[inputs.index(group)] = adapter
                self.groups.insert(self.groups.index(self.of[reader]), adapter)
        fields, time = group.layout.fields, group.keys.get("time")
        if isinstance(time, dict) and fields and time["field"] not in fields:
            group.layout = replace(group.layout, fields=[time["field"], *fields])
        is_bare = fields in (None, [last.into], [last.into, CARRIED])
        if last.into and is_bare and not group.layout.computed and last.into[0] != "$":
            group.layout = Layout(fields or [last.into], {last.into: None})

    def _below(self, node: Node) -> Iterator[Node]:
        """Its readers, and those of the steps among them."""
        for reader in self.readers[node]:
            yield from self._below(reader) if reader.step else [reader]

    def mirrors(self, group: Group) -> bool:
        """Whether its steps lie between a table's changes and a table with a key."""

        def has_changes(node: Node) -> bool:
            is_source = node.keys.get("use") in ("postgres.read", "mysql.read", "kafka.read")
            return is_source or any(map(has_changes, node.inputs))

        return any(
            it.keys.get("use") in ("postgres.write", "redis.write") and it.keys.get("key")
            for it in self._below(group.nodes[-1])
        ) and has_changes(group.head)

    def _spread(self, group: Group) -> None:
        if group.head.is_builtin or group.keys.keys() & {"parallelism", "autoscale", "grouping"}:
            return
        below = list(self._below(group.nodes[-1]))
        if "by" in group.keys:
            group.keys["parallelism"] = min(os.process_cpu_count() or 1, MOST)
        elif group.head.kind in ENDS or has_state(group.head.own):
            pass
        elif any(map(_keeps_order, below)):
            group.keys["grouping"] = "in_order"
        elif below and all(it.keys.get("use") == "aggregate" for it in below):
            group.keys["parallelism"] = min(os.process_cpu_count() or 1, MOST)
        elif group.head.step and [it.is_plain for it in group.inputs] == [False]:
            group.keys["grouping"] = "in_order"

    def _name(self) -> None:
        given = Counter(it.keys["name"] for it in self.groups if "name" in it.keys)
        if twice := [name for name, count in given.items() if count > 1]:
            raise ValueError(f"there are two components named `{twice[0]}`; rename one")
        for group in self.groups:
            group.name = group.keys.pop("name", "")
            while not group.name:
                given[label := group.head.label] += 1
                name = label if given[label] == 1 else f"{label}-{given[label]}"
                group.name = name if given[label] == 1 or name not in given else ""

import asyncio
import json
import operator
import threading
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta
from random import Random

import ardea
import pytest
from ardea._fusing import _mirrored
from ardea._reads import fields_read
from ardea._topology import Items
from ardea.testing import BoltTest, collect


def at(second):
    return datetime.fromtimestamp(second, UTC)


@dataclass
class Click:
    page: str
    ts: datetime


def test_items_keep_their_types_and_their_order_across_processes(topology):
    @dataclass
    class Visits:
        times: list[datetime] = field(default_factory=list)

    def add(visits, click):
        visits.times.append(click.ts)
        return visits, (click.page, visits.times[-2:])

    clicks = topology.read_items([Click("a", at(n)) for n in range(500)], rate=2000)
    pairs = clicks.map(lambda it: it).key_by("page").map_with_state(Visits, add)
    right = [("a", [at(it) for it in range(max(n - 1, 0), n + 1)]) for n in range(500)]
    assert collect(pairs, crash_test=True) == right


def test_branches_unions_and_joins(topology):
    numbers = topology.read_items(range(10)).map(lambda n: {"n": n, "odd": n % 2})
    sums = numbers.key_by("odd").aggregate(total=ardea.sum("n"), largest=ardea.max("n"))
    counts = numbers.key_by(odd=lambda it: it["n"] & 1).reduce(lambda a, b: {"n": a["n"] + 1})
    twice = numbers.union(numbers.filter("n > 7")).all().aggregate(count=ardea.count())
    rows = collect(sums.join(counts, by="odd").union(twice))
    assert sorted(rows, key=repr) == [
        {"count": 12},
        {"odd": 0, "total": 20, "largest": 8, "value": {"n": 4}},
        {"odd": 1, "total": 25, "largest": 9, "value": {"n": 5}},
    ]


def test_a_filter_leaves_records_as_they_came(topology, tmp_path):
    (tmp_path / "${in}.csv").write_text("price\n0.1\n0.2\n-1.5\n")
    prices = topology.read_file(tmp_path / "${in}.csv").filter(lambda it: it["price"] > 0)
    assert collect(prices.all().aggregate(total=ardea.sum("price"))) == [{"total": 0.3}]


def test_sliding_windows_do_not_share_a_sum_that_changes(topology):
    clicks = topology.read_items(
        [Click("a", at(n)) for n in (60, 90, 1)], time="ts", max_delay="0s"
    )
    windows = clicks.key_by("page").window(sliding=timedelta(minutes=1), every="30s")
    rows = collect(windows.fold(list, lambda all, it: [*all, it.ts], operator.iadd))
    assert [(it["window_start"], it["value"]) for it in rows] == [
        (at(30), [at(60)]),
        (at(60), [at(60), at(90)]),
        (at(90), [at(90)]),
    ]
    assert [it["kind"] for it in rows.dead_letters] == ["late"]


def test_batches_keep_each_records_time(topology):
    sizes = topology.read_items(
        [{"ts": at(n), "x": n} for n in range(3000)], time="ts", max_delay="0s"
    )
    doubled = sizes.map_columns(
        lambda it: {"y": it["x"] * 2, "size": [len(it["x"])] * len(it["x"])}, 64
    )
    rows = collect(
        doubled.all().window(tumbling="1000s").aggregate(y=ardea.sum("y"), size=ardea.max("size"))
    )
    assert [it["y"] for it in rows] == [2 * sum(range(n, n + 1000)) for n in (0, 1000, 2000)]
    assert 1 < max(it["size"] for it in rows) <= 64


def test_async_calls_are_bounded_and_keep_their_order():
    # The first calls wait for each other, and a checkpoint between them would wait for those.
    topology = ardea.Topology("test", retries=0, checkpoint_interval="1h")
    calls = {"now": 0, "most": 0}

    async def call(n):
        calls["now"] += 1
        calls["most"] = max(calls.values())
        while calls["most"] < 8:
            await asyncio.sleep(0)
        await asyncio.sleep(n % 3 / 1000)
        calls["now"] -= 1
        if n == 5:
            raise ardea.BadRecord("five")
        return n, calls["most"]

    results = collect(topology.read_items(range(200)).map_async(call, concurrency=8))
    assert results == [(n, 8) for n in range(200) if n != 5]
    assert [(it["reason"], it["record"]) for it in results.dead_letters] == [("five", 5)]


def test_records_keep_their_own_fields_as_shapes_change():
    random = Random(1)
    shapes = ["", "a", "abcdefg", "abcdef", "abcdefgh", "bacdefg", ["$a", *"abcdef"], ["$tuple"]]
    records = [{it: (n, it) for it in random.choice(shapes)} for n in range(500)]
    stream = ardea.Topology("test").read_items(records).map_batch(list)
    assert collect(stream.map(repr)) == list(map(repr, records))


def rebinds(it):
    it = it["a"]
    return it["b"]


def stores(it):
    it["a"] = 1
    return it["b"]


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        (lambda it: 1, set()),
        (lambda it: it["a"] > 0 and it["b"]["c"], {"a", "b"}),
        (lambda it, n=1: (n, it["a"], it.get("b"), it.get("c", 0), it.get("d", None)), set("abcd")),
        (lambda it: [it["a"] for _ in "ab"], {"a"}),
        (lambda it: it, None),
        (lambda it: len(it), None),
        (lambda it: it[0], None),
        (lambda it, name="a": it[name], None),
        (lambda it: it["a" if it["b"] else "c"], None),
        (lambda it: it.get("a" if it["b"] else "c"), None),
        (lambda it: (it, it["a"]), None),
        (lambda it: (it or {})["a"], None),
        (lambda it: lambda: it["a"], None),
        (lambda it: locals(), None),
        (lambda it: "x > @it['a']", None),
        (lambda *all: all[0]["a"], None),
        (operator.itemgetter("a"), None),
        (rebinds, None),
        (stores, None),
    ],
)
def test_only_a_function_that_names_its_fields_is_given_fewer(function, fields):
    found = fields_read(function, 0)
    assert (found if found is None else set(found)) == fields


def test_a_record_is_whole_after_functions_that_read_part_of_it(tmp_path):
    rows = [{"k": n % 2, "a": n, "b": [n], **({"c": 1} if n % 3 else {})} for n in range(20)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))
    expected = [it for it in rows if it["a"] > 4 and "c" in it]

    def kept():
        records = ardea.Topology("test").read_file(str(tmp_path / "in.jsonl"))
        return records.filter(lambda it: it["a"] > 4).filter(lambda it: it.get("c"))

    assert collect(kept()) == expected
    assert collect(kept().map(lambda it: it["b"])) == [it["b"] for it in expected]
    sums = collect(kept().key_by("k").fold(list, lambda all, it: all + it["b"]))
    assert {it["k"]: it["value"] for it in sums} == {
        k: [it["a"] for it in expected if it["k"] == k] for k in (0, 1)
    }


def test_a_bolt_with_no_state_has_no_key():
    class Keys(ardea.Bolt):
        def execute(self, record, context):
            context.emit(context.key)

    with pytest.raises(ardea.JobError, match="no state or key"):
        collect(ardea.Topology("test").read_items([{"k": 1}]).key_by("k").process(Keys()))


def test_a_word_reaches_a_bolt_as_a_record_with_its_own_type():
    items = ["a", (1, "b"), 3]
    words = ardea.Topology("test").read_items([items]).flat_map(list, into="word")
    seen = words.key_by("word").map_with_state(int, lambda state, it: (state, repr(it)))
    assert sorted(collect(seen)) == sorted(repr({"word": it}) for it in items)


def test_a_spout_that_starts_anew_must_say_where_it_goes_on():
    class Mortal(ardea.Spout):
        def __init__(self):
            self.unsent = [1]

        def resume(self, context):
            self.unsent = [2]

        def next(self, context):
            if self.unsent:
                context.emit(n := self.unsent.pop(), id=n)
                return n == 2

        def ack(self, n):
            if n == 1:
                raise RuntimeError

    assert collect(ardea.Topology("test").spout(Mortal())) == [1, 2]
    del Mortal.resume
    with pytest.raises(ardea.JobError, match="has no `resume`"):
        collect(ardea.Topology("test").spout(Mortal()))


def test_a_spout_sends_again_what_fails(tmp_path):
    class Numbers(ardea.Spout):
        def __init__(self):
            self.unsent, self.unacked = list(range(100)), set(range(100))

        def next(self, context):
            if self.unsent:
                context.emit(n := self.unsent.pop(), id=n)
            return not self.unacked

        def ack(self, n):
            self.unacked.discard(n)

        def fail(self, n):
            self.unsent.append(n)

    def fail_once(batch):
        if 50 in batch and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise RuntimeError
        return batch

    topology = ardea.Topology("test", guarantee="at-least-once")
    assert set(collect(topology.spout(Numbers()).map_batch(fail_once))) == set(range(100))
    assert (tmp_path / "failed").exists()

    (tmp_path / "failed").unlink()
    del Numbers.fail
    topology = ardea.Topology("test", guarantee="at-least-once")
    with pytest.raises(ardea.JobError, match="has no `fail`"):
        collect(topology.spout(Numbers()).map_batch(fail_once))


def test_records_that_fail_can_be_set_aside(topology):
    shares = collect(topology.read_items([1, 0, 2]).map(lambda n: 2 // n, on_error="set_aside"))
    assert shares == [2, 1]
    assert "ZeroDivisionError" in shares.dead_letters[0]["reason"]


async def hang(_):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (
            lambda it: it.map(lambda it: it["nope"]),
            r'call last\):\n  File ".*test_streams.py".*KeyError.*"n":1',
        ),
        (
            lambda it: it.map(lambda _: {"a": [2**70]}).filter("true"),
            r'`a.0`.*`int`.*too large.*"n":1',
        ),
        (
            lambda it: it.key_by("n").fold(dict, lambda *_: {"lock": threading.Lock()}),
            r'`lock` of the state.*"n":1',
        ),
        (lambda it: it.map(dict).key_by("m").aggregate(n=ardea.count()), "no field `m`"),
        (lambda it: it.map_batch(lambda _: []), "given 1 items, and returned 0"),
        (lambda it: it.map_async(hang, timeout=0.01), "`timeout` of 0.01 s.*{'n': 1}"),
        (
            lambda it: it.all().window(tumbling="soon").reduce(max),
            r"test_streams.py:\d+:1: `tumbling` takes a time",
        ),
        (
            lambda it: it.map(threading.Lock().acquire),
            r"test_streams.py:\d+: this can't be copied.*lock",
        ),
    ],
)
def test_a_failure_says_what_and_where(topology, step, said):
    with pytest.raises(ardea.JobError, match=f"(?s){said}"):
        collect(step(topology.read_items([{"n": 1}])))


def test_steps_keep_a_table_in_step_with_its_changes():
    keep = _mirrored(("filter", lambda it: it["n"] > 0))[1]
    changes = [{"_op": it, "n": 0} for it in ("insert", "update", "delete")]
    assert [keep(it) for it in changes] == [[], [changes[2]], [changes[2]]]
    assert _mirrored(("map", lambda _: {"m": 1}))[1](changes[2]) == [{"_op": "delete", "m": 1}]


def test_the_harness_rebuilds_a_bolt_between_calls():
    class Forgetful(ardea.Bolt):
        seen = 0

        def execute(self, click: Click, context):
            self.seen += 1
            context.emit((self.seen, click.ts))

    clicks = [json.loads('{"page": "a", "ts": "1970-01-01T00:00:01Z"}')] * 2
    assert BoltTest(Forgetful()).send(*clicks) == [(1, at(1)), (1, at(1))]
    assert BoltTest(Forgetful(), keep_bolt=True).send(*clicks) == [(1, at(1)), (2, at(1))]


def test_a_step_harms_neither_its_items_siblings_nor_a_state(topology):
    def count(state, _):
        state["n"] += 1
        return state, state

    def tenfold(state):
        state["n"] *= 10
        return state["n"]

    shares = topology.read_items([[1, 0, 4, 5]]).flat_map(list)
    shares = shares.map(lambda n: 1 / n, on_error="set_aside")
    counts = shares.key_by(lambda _: 0).map_with_state(lambda: {"n": 0}, count)
    rows = collect(counts.map(tenfold))
    assert rows == [10, 20, 30] and len(rows.dead_letters) == 1


def test_columns_hold_their_values_exactly_and_may_be_changed_in_place(topology):
    def change(batch):
        batch["x"] *= 2
        batch["copy"] = batch["any"]
        return batch

    values = [2**63 + 1, -1, "a", [1], [1, 2], None]
    items = [{"x": n, "any": it} for n, it in enumerate(values)]
    rows = collect(topology.read_items(items).map_columns(change))
    assert rows == [{"x": 2 * n, "any": it, "copy": it} for n, it in enumerate(values)]


def test_a_local_class_crosses_steps_and_edges_are_times_everywhere(topology):
    @dataclass
    class Start:
        time: datetime

    clicks = topology.read_items([Click("a", at(61))], time="ts")
    counts = clicks.all().window(tumbling="1m").aggregate(n=ardea.count()).filter("n > 0")
    starts = counts.map_batch(lambda all: [Start(it["window_start"]) for it in all])
    assert collect(starts.map(lambda it: [isinstance(it, Start), it.time])) == [[True, at(60)]]


def test_equal_keys_are_one_and_none_hides_a_field(topology):
    items = topology.read_items([{"a": 1, "b": 2}, {"b": 2, "a": 1}])
    with pytest.raises(ValueError, match="hides the field"):
        items.key_by(a=len).aggregate(total=ardea.sum("a"))
    assert [it["n"] for it in collect(items.key_by(dict).aggregate(n=ardea.count()))] == [2]


def test_other_items_are_another_partition():
    one, same, other = (Items([{"a", it}, b"", at(0)]).partitions() for it in "bbc")
    assert one == same != other


def test_a_field_that_a_dataclass_lacks_is_no_null(topology):
    sale = make_dataclass("Sale", ["shop", "amount"])
    sales = topology.read_items([1]).map(lambda n: sale("a", n))
    with pytest.raises(ardea.JobError, match="no field `amonut`"):
        collect(sales.key_by("shop").aggregate(total=ardea.sum("amonut")))

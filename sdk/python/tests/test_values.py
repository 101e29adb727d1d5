import collections
import dataclasses
import enum
import random
import threading
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import ardea
import numpy
import pytest
from ardea import _native
from ardea._casts import Caster
from ardea._values import number


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: object


class Colour(enum.Enum):
    RED = "red"


def hashable(seeded, depth):
    return seeded.choice(
        [
            lambda: seeded.choice([None, True, "", "$tuple", "größe", b"\xff", Colour.RED]),
            lambda: seeded.getrandbits(seeded.randrange(1, 80)) * seeded.choice([1, -1]),
            lambda: seeded.uniform(-1e9, 1e9),
            lambda: Decimal(seeded.randrange(10**25)) / 100,
            lambda: datetime(
                2026, 1, 1, tzinfo=seeded.choice([UTC, None, timezone(timedelta(0, 60))])
            ),
            lambda: tuple(hashable(seeded, depth - 1) for _ in range(seeded.randrange(depth + 1))),
            lambda: Point(hashable(seeded, depth - 1) if depth else 0),
        ]
    )()


def anything(seeded, depth):
    size = range(seeded.randrange(depth + 1))
    return seeded.choice(
        [
            lambda: hashable(seeded, depth),
            lambda: [anything(seeded, depth - 1) for _ in size],
            lambda: {hashable(seeded, 1): anything(seeded, depth - 1) for _ in size},
            lambda: {seeded.choice("$ab"): anything(seeded, depth - 1) for _ in size},
            lambda: {hashable(seeded, 1)},
            lambda: collections.deque(size, maxlen=3),
        ]
    )()


def test_python_gets_back_the_same_values_and_types():
    for seed in range(3000):
        value = anything(random.Random(seed), 4)
        assert repr(_native.load(_native.dump(value, True), True)) == repr(value), seed


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ((1, {2}), [1, [2]]),
        (Point(Colour.RED), {"x": "red"}),
        (datetime(2026, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), "2026-01-01T00:00:00Z"),
        (date(2026, 1, 2), "2026-01-02"),
        (numpy.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (numpy.float64(0.5), 0.5),
        (collections.Counter("aa"), {"a": 2}),
        ([2**64 - 1, -(2**63)], [2**64 - 1, -(2**63)]),
        (Decimal("12345678901234567890.12"), Decimal("12345678901234567890.12")),
    ],
)
def test_other_languages_get_plain_values(value, plain):
    assert repr(_native.load(_native.dump(value, False), False)) == repr(plain)


def test_what_cannot_be_encoded_names_its_field_and_type():
    loop = []
    loop.append(loop)
    for value, exact, said in [
        ({"a": [0, {"b": 2**64}]}, False, "field `a.1.b`.*65 bits is too large"),
        ({"a": -(2**63) - 1}, False, "field `a`.*too large"),
        (Point(object()), False, "field `x`.*`object`"),
        (Point(threading.Lock()), True, "field `x`.*`lock`"),
        ({"a": "\ud800"}, True, "field `a`.*surrogates"),
        (loop, True, "holds itself"),
    ]:
        with pytest.raises(ardea.EncodingError, match=said):
            _native.dump(value, exact)


def test_a_number_is_a_float_unless_that_loses_digits():
    digits = ["0.30000000000000004", "0.10000000000000001", "1e3", "9007199254740993.5", "1" * 30]
    assert [type(number(it)) for it in digits] == [float, float, float, Decimal, int]


def test_a_cast_follows_hints_and_never_rounds():
    @dataclasses.dataclass
    class Order:
        at: datetime
        tags: set[Colour]
        price: float = 0
        note: str | None = None

    cast, record = Caster(Order), {"at": "2026-01-01T00:00:00Z", "tags": ["red"], "other": 1}
    assert cast(record) == Order(datetime(2026, 1, 1, tzinfo=UTC), {Colour.RED})
    for wrong in {"price": 2**53 + 1}, {"price": "1"}, {"note": 1}, {"at": "soon"}:
        with pytest.raises(ardea.BadRecord, match=f"in `{next(iter(wrong))}`"):
            cast(record | wrong)

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, NamedTuple

from chainflow.api.serialize import Hidden, Inline, Key, OmitIfEmpty, copy_as, to_json


class Place(NamedTuple):
    file: Path
    line: Annotated[int, Key("row")]


@dataclass
class Result:
    name: str
    place: Inline[Place | None]
    secret: Hidden[str]
    others: OmitIfEmpty[list[Place]]

    @property
    def is_named(self) -> bool:
        return bool(self.name)

    @property
    def size(self) -> Annotated[int, Key("length")]:
        return len(self.name)


def test_fields_come_in_order_and_then_the_properties_with_a_key():
    result = Result("ab", Place(Path("a.yaml"), 1), "s", [Place(Path("b.yaml"), 2)])
    assert list(to_json(result).items()) == [
        ("name", "ab"),
        ("file", "a.yaml"),
        ("row", 1),
        ("others", [{"file": "b.yaml", "row": 2}]),
        ("length", 2),
    ]


def test_only_marked_fields_are_left_out_when_empty():
    assert to_json(Result("", None, "s", [])) == {"name": "", "length": 0}


def test_a_duration_becomes_seconds_and_a_date_stays():
    day = date(2026, 1, 31)
    assert to_json({"a": (timedelta(microseconds=1_234_567), day)}) == {"a": [1.235, day]}


def test_a_copy_takes_what_is_not_given_from_its_source():
    source = SimpleNamespace(file=Path("a.yaml"), line=1, column=9)
    assert copy_as(Place, source, line=2) == Place(Path("a.yaml"), 2)

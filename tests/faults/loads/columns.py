"""The column types of a random load: how each is declared, which values it gets, and how they are read back."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

# The value of an environment variable that a connection uses. Names, keys and notes contain it.
SECRET = "prod"
# Not in alphabetical order, because an enum sorts as it was declared.
REGIONS = ("south", "product", "east", "north")
WORDS = (
    "product",
    "Prod",
    "O'Brien",
    'a "b"',
    "é",
    "Z",
    "z",
    "日本",
    "a,b;c",
    "50%",
    ":low",
    "a\\b",
    "=x",
    "{{ x }}",
)
NOTES = (
    *WORDS,
    *(None, "", " ", " padded ", "NULL", "None", "***", "${STAGE}", SECRET, "007", "1,234", "01/02/2026"),
    *("two\nlines", "two\r\nlines", "ends\n", '"', '","', "tab\tbar|", "\\", "\\N", "%s ?", "😀", "a\u2028b"),
    *("=1+1", "+49 30", "-x", "@SUM(A1)", "'=1", "'; DROP TABLE products; --", "long " * 400),
)
AMOUNTS = (None, 0, -1, 1234, 2**31, 2**53 + 1, 2**63 - 1, -(2**63))
PRICES = (None, *map(Decimal, ("0", "-0.01", "1.234", "0.00000001", "-12345678901234567890.12345678")))
_NOON = datetime(2026, 1, 31, 12)


@dataclass(frozen=True)
class ColumnType:
    sqlite: str
    postgresql: str
    mariadb: str | None
    # Gives the one Python value for whatever a database or a file holds.
    parse: Callable
    # Its name in a reader's `types`.
    option: str | None = None
    # Gives a different key for each whole number.
    key: Callable | None = None


def _whole(value):
    assert isinstance(value, int | str), f"{value!r} stands where a whole number was"
    return int(value)


def _text(value):
    assert isinstance(value, str), f"{value!r} stands where text was"
    return value


def _from_text(parse):
    return lambda value: parse(str(value))


def _word(number):
    return f"{WORDS[number % len(WORDS)]} {number}"


_moment = _from_text(datetime.fromisoformat)
TYPES = {
    "int": ColumnType("INTEGER", "bigint", "BIGINT", _whole, "int", lambda n: n),
    "huge int": ColumnType("INTEGER", "bigint", "BIGINT", _whole, "int", lambda n: 2**62 + n),
    "text": ColumnType("TEXT", "text", "VARCHAR(2100) COLLATE utf8mb4_bin", _text, None, _word),
    "collated text": ColumnType("TEXT COLLATE NOCASE", 'text COLLATE "und-x-icu"', "VARCHAR(50)", _text, None, _word),
    "date": ColumnType(
        "DATE", "date", "DATE", _from_text(date.fromisoformat), "date", lambda n: _NOON.date() + timedelta(n)
    ),
    "timestamp": ColumnType(
        "TIMESTAMP", "timestamp", "DATETIME(6)", _moment, "datetime", lambda n: _NOON + timedelta(0, 0, n * 2501)
    ),
    "zoned timestamp": ColumnType(
        "TIMESTAMP", "timestamptz", None, _moment, "datetime", lambda n: _NOON.replace(tzinfo=UTC) + timedelta(0, 0, n)
    ),
    # SQLite has no exact decimals, so people keep them as text. These keys are all the same as floats.
    "decimal": ColumnType(
        "TEXT", "numeric", "DECIMAL(30, 8)", _from_text(Decimal), "decimal", lambda n: 10**15 + Decimal(n) / 10**8
    ),
    "uuid": ColumnType("TEXT", "uuid", "UUID", _from_text(UUID), None, lambda n: UUID(int=n * 7**45 % 2**128, version=4)),
    "double": ColumnType("REAL", "double precision", "DOUBLE", float, "float", lambda n: n / 7),
    "float": ColumnType("REAL", "real", "FLOAT", float, "float", lambda n: n / 10),
    "enum": ColumnType("TEXT", "region", f"ENUM{REGIONS}", _text),
}  # fmt: skip
# The types of each key's columns. The first column of a composite key repeats.
KEYS = {name: (name,) for name, column in TYPES.items() if column.key} | {
    "text and int": ("text", "int"),
    "timestamp and uuid": ("timestamp", "uuid"),
    "enum and int": ("enum", "int"),
}


def key_columns(key):
    return [f"k{place}" for place in range(1, len(KEYS[key]) + 1)]


def columns_for(key):
    """Returns each column's type by its name. `n` numbers the rows in no order, and can stand in for the key."""
    names = dict(zip(key_columns(key), KEYS[key], strict=True))
    names |= {"n": "int", "region": "text", "note": "text", "amount": "int", "price": "decimal"}
    return {column: TYPES[name] for column, name in names.items()}


def random_rows(random, key, count, notes):
    """Returns rows in about the order of their key."""
    *first, last = KEYS[key]
    keys = [(TYPES[last].key(number),) for number in random.sample(range(-200, 200), count)]
    for name in first:
        repeating = REGIONS if name == "enum" else [TYPES[name].key(number) for number in range(5)]
        keys = [(random.choice(repeating), *rest) for rest in keys]
    return [
        dict(zip(key_columns(key), values, strict=True))
        | {"n": n, "region": REGIONS[n % len(REGIONS)], "note": random.choice(notes)}
        | {"amount": random.choice(AMOUNTS), "price": random.choice(PRICES)}
        for n, values in zip(random.sample(range(count), count), sorted(keys), strict=True)
    ]

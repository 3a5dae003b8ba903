from datetime import date
from decimal import Decimal

import pytest


def write(bench, items, columns, skip_limit=0, **options):
    bench.start_over()
    bench.module("def rows(): yield from ITEMS").ITEMS = items
    bench.run({"python": "own:rows"}, {"fixed": "out", "columns": columns, **options}, skip_limit=skip_limit)
    return (bench.root / "out").read_bytes()


def test_text_is_set_left_and_numbers_right(bench):
    items = [{"id": 7, "name": "Jörg", "n": Decimal("-1.50"), "day": date(2026, 1, 31)}]
    items += [{"id": None, "name": "007       ", "n": 2.5, "day": None, "other": 1}]
    columns = {"name": "5-9", "id": "1-3", "n": "10-15", "day": "16-23"}
    written = write(bench, items, columns, record_length=24, header="H{{ 1 + 1 }}", line_ending="crlf")
    assert written.decode().split("\r\n") == [
        "H2".ljust(24),
        "  7 Jörg  -1.5020260131 ",
        "    007     2.5".ljust(24),
        "",
    ]


@pytest.mark.parametrize(
    ("column", "wanted"),
    [
        ({"decimals": 2}, ["001250", "-00005", "      "]),
        ({"decimals": 2, "sign": "leading"}, ["+01250", "-00005", "      "]),
        ({"decimals": 2, "sign": "trailing"}, ["01250+", "00005-", "      "]),
        ({"decimals": 2, "sign": "overpunch"}, ["00125{", "00000N", "      "]),
        ({"sign": "trailing"}, ["012.5+", "00.05-", "      "]),
    ],
)
def test_a_banks_numbers_are_written_and_read_back(bench, column, wanted):
    columns = {"n": {"at": "1-6", **column}, "k": "7"}
    written = write(bench, [{"n": n, "k": "x"} for n in ("12.5", -0.05, None)], columns)
    assert written.decode() == "".join(f"{cell}x\n" for cell in wanted)
    found = bench.items(written, "in.fixed", columns=columns, types={"n": "float"})
    assert [item["n"] for item in found] == [12.5, -0.05, None]


def test_no_value_is_cut_or_rounded(bench):
    items = [
        {"t": t, "n": n} for t, n in [("abcd", 1), ("a\nb", 1), ("€", 1), ("a", "0.15"), ("a", -10), ("ö", 1)]
    ]
    columns = {"t": "1-3", "n": {"at": "4-6", "decimals": 1}}
    assert write(
        bench, items, columns, skip_limit=5, encoding="cp037", line_ending="none"
    ) == "ö  010".encode("cp037")
    causes = ["t (1-3): 'abcd' has 4 characters", "line break", "cannot hold '€'", "rounded", "'-100' has 4"]
    assert all(cause in reason for cause, reason in zip(causes, bench.reasons().values(), strict=True))


def test_positions_may_count_bytes(bench):
    items = [{"t": "ö", "n": 1}, {"t": "öö", "n": 2}]
    assert write(bench, items, {"t": "1-3", "n": "4"}, skip_limit=1, positions="bytes") == "ö 1\n".encode()


def test_a_draft_with_other_positions_is_begun_again(bench):
    bench.write("in.csv", "id\n1\n2\n300\n")
    assert "has 3 characters" in bench.failure(write={"fixed": "out", "columns": {"id": "1-2"}}, size=1)
    bench.run(write={"fixed": "out", "columns": {"id": "1-3"}}, size=1)
    assert bench.read("out") == "1  \n2  \n300\n"

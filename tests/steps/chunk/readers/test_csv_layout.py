"""Files that could be read in two ways: each is read rightly, or fails naming the option that settles it."""

import csv
import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from chainflow import StepFailed
from tests.steps.chunk.bench import as_csv, as_json_lines

CASES = Path(__file__).resolve().parents[5] / "shared" / "cases" / "faults"
COPY = {"csv": "out.csv"}
FEED = 'sku\tlabel\tstock\n1\tHose\t1\n2\tTap\t2\n3\t"Long hose\t3\n4\tClip\t4\n5\tTube 3/4"\t5\n6\tCap\t6\n'
LABELS = ["Hose", "Tap", '"Long hose', "Clip", 'Tube 3/4"', "Cap"]


def refusal(bench, content, **options):
    with pytest.raises(StepFailed) as caught:
        bench.items(content, skip_limit=999, **options)
    return str(caught.value)


def column(items, name):
    return [item[name] for item in items]


ONE_COLUMN = [
    ["Ulm, Germany", "Graz, Austria", "Bern, Switzerland"],
    ["Rome", "Ulm, Germany", "Graz, Austria", "Bern, Switzerland"],
    ["red;green", "blue;grey"],
    ["a|b|c", "d|e|f", "g|h"],
    ["1,5", "2,25"],
    ["12 High St, Leeds", "7 Elm Rd, York"],
    ["Ulm, Germany"],
]


@pytest.mark.parametrize("values", ONE_COLUMN, ids=lambda values: values[0])
@pytest.mark.parametrize("name", ["place", "place_1", "Place 1"])
def test_one_column_whose_values_hold_a_delimiter(bench, name, values):
    content, plain = "\n".join([name, *values, ""]), name.lower().replace(" ", "_")
    assert "set header_line: 1" in refusal(bench, content)
    assert bench.items(content, header_line=1) == [{plain: value} for value in values]
    assert bench.items(content, types={name: "str"}) == [{plain: value} for value in values]
    bench.sql(f"CREATE TABLE t ({plain} TEXT)")
    bench.start_over()
    bench.run()
    assert bench.sql("SELECT * FROM t") == [(value,) for value in values]


def test_one_column_below_a_title_may_still_be_quoted(bench):
    content = 'Places\n\nplace\nUlm, Germany\n"Graz, Austria"\nBern, CH\n'
    assert "set header_line: 3" in refusal(bench, content)
    assert column(bench.items(content, header_line=3), "place") == [
        "Ulm, Germany",
        "Graz, Austria",
        "Bern, CH",
    ]


@pytest.mark.parametrize("title", ["Places\n\n", "# By hand\n# Source: atlas\n"])
def test_a_title_above_one_column_of_words_is_in_doubt(bench, title):
    content, rows = f"{title}place\nUlm\nGraz\n", [{"place": "Ulm"}, {"place": "Graz"}]
    assert "set header_line" in refusal(bench, content)
    assert bench.items(content, header_line=3) == bench.items(content, types={"place": "str"}) == rows


def test_an_empty_row_and_numbers_tell_the_header_of_one_column(bench):
    assert bench.items("Orders\n\nid\n1\n2\n") == bench.items("id\n\n1\n2\n") == [{"id": "1"}, {"id": "2"}]


def test_an_empty_value_in_one_column_is_no_empty_row_below_a_title(bench):
    assert "set header_line" in refusal(bench, 'tags\nred\n""\nred;blue\ngrey;pink\n')


@pytest.mark.parametrize("options", [{}, {"header_line": 1}])
def test_commas_within_quoted_lines_do_not_outvote_the_delimiter(bench, options):
    content = "id;to\r\n" + '1;"Lee, Cy\nElm Road, Ulm"\r\n' * 2
    assert bench.items(content, **options) == [{"id": "1", "to": "Lee, Cy\nElm Road, Ulm"}] * 2


def test_a_title_needs_something_that_tells_it_from_a_header(bench):
    table, rows = (
        "name,city\nAnn,Ulm\nBob,Graz\n",
        [{"name": "Ann", "city": "Ulm"}, {"name": "Bob", "city": "Graz"}],
    )
    assert "header_line: 2 if line 2 is" in refusal(bench, "Staff\n" + table)
    assert bench.items("Staff\n" + table, header_line=2) == rows
    assert bench.items("Staff\n\n" + table) == bench.items("Staff,\n,\n" + table) == rows
    assert bench.items("Staff\n" + table, types={"city": "str"}) == rows
    assert column(bench.items("Staff\n" + table, rename={"City": "town"}), "town") == ["Ulm", "Graz"]
    bench.sql("CREATE TABLE t (name TEXT, city TEXT, staff TEXT)")
    bench.start_over()
    bench.run()
    assert bench.sql("SELECT name, city FROM t") == [("Ann", "Ulm"), ("Bob", "Graz")]


@pytest.mark.parametrize(
    "value", ["7", "-1.5e-3", "$5.00", "(9.90)", "31-JAN-2026", "2026-01-31T10:00:00Z", "true"]
)
def test_typed_values_below_tell_a_header_from_its_title(bench, value):
    assert bench.items(f"Staff\nname,x\nAnn,{value}\n") == [{"name": "Ann", "x": value}]


@pytest.mark.parametrize(
    ("content", "delimiter"),
    [
        ("City, Land;Price, net\nUlm, DE;1,50\nGraz, AT;2,10\n", ";"),
        ("City, Land;Zone;Price\nUlm, DE;a;1\nGraz, AT;b;2\n", ";"),
        ("City, Land, Zone|Price\nUlm, DE, a|1\nGraz, AT, b|2\n", "|"),
        ("City, Land\tPrice\nUlm, DE\t1\nGraz, AT\t2\nBern, CH\t3\t\n", "\t"),
        ("Prices, 2026\n\nCity, Land;Price\nUlm, DE;1\nGraz, AT;2\n", ";"),
    ],
)
def test_two_delimiters_that_fit_need_the_option(bench, content, delimiter):
    assert "set delimiter" in refusal(bench, content)
    assert next(iter(bench.items(content, delimiter=delimiter)[0].values())).startswith("Ulm, DE")


def test_quotes_and_names_decide_between_two_delimiters(bench):
    assert bench.items('id;"City, Land"\n1;"Ulm, DE"\n') == [{"id": "1", "city,_land": "Ulm, DE"}]
    assert bench.items("id;City, Land\n1;Ulm, DE\n", types={"id": "int"}) == [
        {"id": 1, "city,_land": "Ulm, DE"}
    ]
    assert bench.items("1;x;2,5\n", names=["a", "b", "c"]) == [{"a": "1", "b": "x", "c": "2,5"}]
    assert column(bench.items("Sales, May\nid;a;b\n1;x;2,5\n2;y;3,5\n"), "b") == ["2,5", "3,5"]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (",b,c", "unnamed_0 b c"),
        ('"","b","c"', "unnamed_0 b c"),
        ("a,,c", "a unnamed_1 c"),
        ("a,b,", "a b unnamed_2"),
        (",,c", "unnamed_0 unnamed_1 c"),
        (",unnamed_0,c", "unnamed_0_ unnamed_0 c"),
    ],
)
def test_a_column_with_values_and_no_name_is_named_by_its_place(bench, header, names):
    rows = [dict(zip(names.split(), row, strict=True)) for row in ("0x5", "1y6")]
    assert bench.items(f"{header}\n0,x,5\n1,y,6\n") == rows


def test_a_lone_name_among_unnamed_columns_could_be_a_title(bench):
    content, rows = "a,,\n" + "0,x,5\n" * 2, [{"a": "0", "unnamed_1": "x", "unnamed_2": "5"}] * 2
    assert "set header_line: 1" in refusal(bench, content)
    assert bench.items(content, header_line=1) == bench.items(content, types={"a": "str"}) == rows


def test_an_unnamed_column_whose_values_begin_late_can_be_asked_for(bench):
    content = "a,,c\n" + "1,,2\n" * 200 + "3,x,4\n"
    assert bench.items(content, rename={"unnamed_1": "b"})[-1] == {"a": "3", "b": "x", "c": "4"}


@pytest.mark.parametrize("title", [",,Sales", ",Sales,"])
def test_a_title_among_empty_cells_is_not_a_header_with_unnamed_columns(bench, title):
    assert "header_line" in refusal(bench, f"{title}\nname,city,land\nAnn,Ulm,DE\nBob,Graz,AT\n")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b\n" + "0,1,2\n" * 250, {}),
        ("a,b,c\n1;2;3\n", {"delimiter": ","}),
        ("1,2\n3,4\n", {"names": ["a", "b", "c"]}),
        ("Sales\nid,n\n1,2\n3,4\n", {"header_line": 1}),
    ],
)
def test_a_file_in_which_no_row_fits_fails_whatever_the_skip_limit(bench, content, options):
    assert "No other row fits either" in refusal(bench, content, **options)
    assert bench.rejects() == []


def test_one_row_that_fits_is_enough_however_late(bench):
    assert bench.items("a,b\n" + "0,1,2\n" * 250 + "3,4\n", skip_limit=250) == [{"a": "3", "b": "4"}]


@pytest.mark.parametrize(
    "content",
    [
        FEED,
        FEED.replace("\n", "\r\n"),
        'a|b\n"x|y\nz"|w\n',
        'a|b\n1|"x\n2|y"\n',
        'a\n"x\ny"\n',
        'a, b\n"x, y\nz", w\n',
        'a, b\nw, "x\ny, z"\n',
        'a,b,c\nw,"x,v\ny, z",u\n',
        'a|"b\nx|y"\nz|w\n',
    ],
)
def test_stray_quotes_that_would_join_rows_need_the_option(bench, content):
    assert "set quote: none" in refusal(bench, content)
    assert len(bench.items(content, quote="none")) == content.count("\n") - 1
    assert len(bench.items(content, quote='"')) < content.count("\n") - 1


def test_stray_quotes_in_different_columns_cost_one_line(bench):
    items = bench.items('a|b|c\n1|"x|2\n3|y|4\n5|z|6"\n', skip_limit=1)
    assert column(items, "a") == ["3", "5"]
    assert "set quote: none" in bench.reasons()[2]


@pytest.mark.parametrize(
    "content",
    [
        'id,to\n1,"Elm Road\nUlm, DE"\n',
        'id,to,n\n1,"Lee, Cy\nElm Road, Ulm",5\n',
        'name,to\r\nCy,"Elm Road\nUlm, DE"\r\n',
    ],
)
def test_a_value_of_several_lines_is_not_taken_for_stray_quotes(bench, content):
    assert column(bench.items(content), "to") == [content.split('"')[1]]


@pytest.mark.parametrize(
    "content",
    [
        'name,to\nAnn,"Elm Road 1\nUlm, DE"\nBob,"Oak Road 2\nGraz, AT"\n',
        'note,author\n"one, two\nthree",Ann\n',
        '"name","note"\n"Ann","Hi,\nthanks,bye"\n',
        'name;tags;note\n"Lee; Cy";a;"x\ny;z;w"\n',
    ],
)
def test_prose_or_another_quoted_value_shows_that_quotes_enclose_values(bench, content):
    assert bench.items(content) == bench.items(content, quote='"')


def test_a_restart_with_quote_none_goes_on_from_the_checkpoint(bench):
    bench.write("in.csv", FEED)
    assert "in.csv:4: a quote opens here and closes on line 6" in bench.failure(write=COPY, size=2)
    assert bench.context.counters["write"] == 2
    assert bench.run({"csv": "in.csv", "quote": "None"}, COPY, size=2) == (6, 6, 0, 0)
    assert column(bench.items(bench.read("out.csv")), "label") == LABELS


def test_a_restart_that_reads_another_header_is_refused(bench):
    bench.write("in.csv", "a,b\nc,d\ne,f\ng,h\nbad\n")
    bench.failure({"csv": "in.csv", "header_line": 2}, {"jsonl": "out.jsonl"}, size=1)
    message = bench.failure({"csv": "in.csv", "header_line": 1}, {"jsonl": "out.jsonl"}, size=1, skip_limit=1)
    assert "was read so far with data from line 3" in message


@pytest.mark.parametrize(
    ("content", "options", "item"),
    [
        ('a|n\nx|1\n"y" z|?\n', {"quote": "none"}, {"a": '"y" z', "n": "?"}),
        (",n\n0,1\n1,?\n", {}, {"unnamed_0": "1", "n": "?"}),
        ("n\n1\n?, or 2\n", {"header_line": 1}, {"n": "?, or 2"}),
        ("a,n\nx,1\n'-1e5,?\n", {}, {"a": "'-1e5", "n": "?"}),
    ],
)
def test_an_export_of_rejects_is_read_back_with_the_same_options(bench, content, options, item):
    bench.items(content, types={"n": "int"}, skip_limit=1, **options)
    rejects = bench.rejects()
    assert json.loads(as_json_lines(rejects)) == item
    assert bench.items(as_csv(rejects), **options) == [item]


@pytest.mark.parametrize("quote", ["'", "", False])
def test_quote_takes_two_values(bench, quote):
    with pytest.raises(ValidationError, match="write quote: none if"):
        bench.items("a\n", quote=quote)


def test_numbers_are_copied_unchanged_and_a_second_copy_changes_nothing(bench):
    numbers = ["-3e-05", "+2E+9", "-12 345,60", "-1'234.5", "-1\u00a0234", " -7", "-7 ", "-.5", "-1,234.5"]
    formulas = ["=1+1", "-1+1", "-2e", "+1 555 0100", "-A1", "@x", "-1e5+cmd"]
    bench.write("in.csv", "id,v\n" + "".join(f'1,"{value}"\n' for value in numbers + formulas))
    bench.run(write=COPY)
    written = column(csv.DictReader(bench.read("out.csv").splitlines()), "v")
    assert written == numbers + [f"'{formula}" for formula in formulas]
    bench.start_over()
    bench.run({"csv": "out.csv"}, {"csv": "again.csv"})
    assert bench.read("again.csv") == bench.read("out.csv")


@pytest.mark.skipif(not CASES.is_dir(), reason="the shared cases are not here")
def test_the_shared_cases(bench):
    case = {path.stem: path.read_bytes() for path in CASES.glob("*.csv")}
    assert "header_line" in refusal(bench, case["one_column"])
    assert [len(item) for item in bench.items(case["one_column"], header_line=1)] == [1, 1, 1]
    assert "set delimiter" in refusal(bench, case["two_delimiters"])
    assert column(bench.items(case["unnamed_column"]), "unnamed_0") == ["0", "1"]
    assert "quote: none" in refusal(bench, case["unquoted_feed"])
    assert len(bench.items(case["unquoted_feed"], quote="none")) == 4
    bench.start_over()
    bench.write("in.csv", case["negative_numbers"])
    bench.run(write=COPY)
    assert bench.read("out.csv").splitlines() == case["negative_numbers"].decode().splitlines()

import pytest

from chainflow import StepFailed

CLEAN = "id,day,unit_price,note\n1,2026-01-31,1234.50,café\n2,2026-02-03,0.25,plain\n"
TYPES = {"id": "int", "day": "date", "unit_price": "decimal"}
ROWS = [
    {"id": 1, "day": "2026-01-31", "unit_price": "1234.50", "note": "café"},
    {"id": 2, "day": "2026-02-03", "unit_price": "0.25", "note": "plain"},
]
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)
SEMICOLONS = CLEAN.replace(",", ";")
SAME = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "typed header": " ID,Day ,Unit Price,NOTE\n" + FIRST + SECOND,
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned columns": CLEAN.replace(",", "  , "),
    "empty rows": "\n" + HEADER + "\n,,,\n" + FIRST + " , , , \n" + SECOND + "\n\n",
    "rows of empty cells": CLEAN + ",,,\n",
    "title": "Sales\n" + CLEAN,
    "title from a spreadsheet": "Sales;;;\nExported:;2026-02-04;;\n;;;\n" + SEMICOLONS,
    "title with a comma": "Sales, January\n\n" + CLEAN,
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "two files joined": HEADER + FIRST + HEADER + SECOND,
    "two files with marks joined": f"\ufeff{HEADER}{FIRST}\ufeff{HEADER}{SECOND}",
    "decimal commas": SEMICOLONS.replace("1234.50", "1.234,50").replace("0.25", "0,25"),
    "grouped digits": CLEAN.replace("1234.50", '"1,234.50"'),
    "other dates": CLEAN.replace("2026-01-31", "31-JAN-2026").replace("2026-02-03", "03.02.2026 00:00"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_gives_the_same_rows(bench, content):
    assert bench.items(content, types=TYPES) == ROWS


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (CLEAN.encode("cp1252"), "in.csv:2: this is not utf-8 text", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "in.csv:1: this is not utf-8 text", {"encoding": "utf-16"}),
        (
            CLEAN.replace("2026-02-03", "03/02/2026"),
            "in.csv:3: day: '03/02/2026' could be",
            {"date_format": "%d/%m/%Y"},
        ),
        (
            FIRST + SECOND,
            "in.csv:1: the header should be here",
            {"names": ["id", "day", "unit_price", "note"]},
        ),
        ("Sales,north\n" + CLEAN, "in.csv:1: this could be the header or a title", {"header_line": 2}),
        ("Sales,by,day,north\n" + CLEAN, "in.csv:1: this could be the header or a title", {"header_line": 2}),
    ],
)
def test_what_is_in_doubt_is_refused_even_with_skips_and_an_option_settles_it(
    bench, content, message, option
):
    with pytest.raises(StepFailed) as caught:
        bench.items(content, types=TYPES, skip_limit=9)
    assert message in str(caught.value)
    assert next(iter(option)) in str(caught.value)
    assert bench.items(content, types=TYPES, **option) == ROWS


@pytest.mark.parametrize("content", ["Sales, January 2026\nid,note\n1,a\n", "Open orders\nid\n1\n2\n"])
def test_a_title_as_wide_as_the_table_is_not_taken_for_the_header(bench, content):
    with pytest.raises(StepFailed, match="this could be the header or a title"):
        bench.items(content)
    assert bench.items(content, header_line=2)[0]["id"] == "1"


def test_a_bad_first_row_is_not_taken_for_the_header(bench):
    content = "Full Name,Unit Price\nAnn,n/a\nBob,5\n"
    assert bench.items(content, types={"unit_price": "int"}, skip_limit=1) == [
        {"full_name": "Bob", "unit_price": 5}
    ]


def test_an_encoding_that_the_files_own_mark_contradicts_is_refused(bench):
    with pytest.raises(StepFailed, match="set encoding: utf-8"):
        bench.items(CLEAN.encode("utf-8-sig"), encoding="cp1252")


def test_a_point_before_three_digits_of_a_whole_number_is_in_doubt(bench):
    content, types = "a\tn\nx\t1.000\n", {"n": "int"}
    with pytest.raises(StepFailed, match=r"'1\.000' could be 1\.000 or 1000"):
        bench.items(content, types=types, skip_limit=9)
    assert [bench.items(content, types=types, decimal=mark)[0]["n"] for mark in ".,"] == [1, 1000]


@pytest.mark.parametrize("content", ["a;n\nx;1.234\n", 'a,n\nx,"1,234"\n'])
def test_three_digits_after_a_mark_need_the_option(bench, content):
    with pytest.raises(StepFailed, match=r"in.csv:2: n: '1.234' could be .* set decimal"):
        bench.items(content, types={"n": "float"}, skip_limit=9)
    first = [bench.items(content, types={"n": "float"}, decimal=mark, skip_limit=9)[0]["n"] for mark in ".,"]
    assert first == ([1.234, 1234] if "1.234" in content else [1234, 1.234])


@pytest.mark.parametrize("values", [("1.234", "0,5"), ("0,5", "1.234")])
def test_a_decimal_comma_puts_a_point_in_doubt_across_chunks_and_restarts(bench, values):
    bench.write("in.csv", "a\tn\n" + "".join(f"x\t{value}\n" for value in values))
    for _ in range(2):
        message = bench.failure(
            {"csv": "in.csv", "types": {"n": "float"}}, {"csv": "o.csv"}, size=1, skip_limit=9
        )
        assert message.startswith("in.csv:3: n: ")
        assert "set decimal" in message


def test_quoted_line_breaks_may_cross_the_end_of_a_chunk(bench):
    bench.write("in.csv", 'id,note\n1,x\n2,"a\r\n\r\nb, ""c"""\n3\n4,y\n')
    assert bench.run(write={"csv": "out.csv"}, size=2, skip_limit=1) == (4, 3, 0, 1)
    assert bench.read("out.csv") == 'id,note\r\n1,x\r\n2,"a\r\n\r\nb, ""c"""\r\n4,y\r\n'
    assert bench.reasons() == {6: "this row has 1 value, but the header on line 1 has 2."}


@pytest.mark.parametrize("comma", [",", ", "])
def test_a_stray_quote_costs_only_its_own_line(bench, comma):
    content = 'id,note\n1,"open\n2,x\n3,"quoted"\n4,y\n5,"open\n6,z\n'.replace(",", comma)
    bench.write("in.csv", content)
    assert bench.run(write={"csv": "out.csv"}, size=2, skip_limit=2) == (6, 4, 0, 2)
    assert list(bench.reasons()) == [2, 6]


def test_a_value_with_no_column_is_not_dropped(bench):
    assert bench.items("a,b,\nx,y,z\nx,y,,z\nx,y,,\n", skip_limit=2) == [{"a": "x", "b": "y"}]
    assert bench.reasons()[2] == "column 3 has a value, but no name in the header."


def test_one_column_is_not_taken_for_titles(bench):
    assert bench.items("name\nname\nb\nc,d\n", skip_limit=1) == [{"name": "name"}, {"name": "b"}]


def test_text_is_left_as_it_is(bench):
    assert bench.items("a,b\n007, x \n,'=1\n") == [{"a": "007", "b": " x "}, {"a": "", "b": "'=1"}]


def test_no_rows(bench):
    assert bench.items("\n") == bench.items("a,b\n") == bench.items("Sales\n\na,b\n") == []
    bench.start_over()
    bench.run(write={"csv": "out.csv"})
    assert bench.read("out.csv") == "a,b\r\n"
    with pytest.raises(StepFailed, match="is empty: it has not even a header"):
        bench.items("")


def test_the_header_waits_for_the_first_item_that_is_written(bench):
    bench.module("def late(row): return {'n': row['a']} if row['a'] == 'y' else None")
    bench.write("in.csv", "a\nx\ny\n")
    bench.run(write={"csv": "out.csv"}, process="own:late", size=1)
    assert bench.read("out.csv") == "n\r\ny\r\n"


def test_renames_come_before_types(bench):
    options = {"rename": {"Order No": "id"}, "types": {"id": "int"}}
    assert bench.items("ORDER NO,x\n7,y\n", **options) == [{"id": 7, "x": "y"}]
    assert bench.items('{"Order No": "7"}\n', "in.jsonl", **options) == [{"id": 7}]
    with pytest.raises(StepFailed, match="'rename' names the column 'order_no', which the input lacks"):
        bench.items("order,x\n7,y\n", **options)


def test_json_lines(bench):
    content = '\ufeff{"a": 1}\r\n\n{"a": NaN}\n[1]\n{"a":\n{"a": {"b": "\u2028"}}'
    assert bench.items(content, "in.jsonl", skip_limit=3) == [{"a": 1}, {"a": {"b": "\u2028"}}]
    assert list(bench.reasons()) == [3, 4, 5]
    with pytest.raises(StepFailed, match="one JSON document, not JSON Lines"):
        bench.items('[\n{"a": 1}\n]', "in.jsonl")


def test_written_text_stays_text_in_a_spreadsheet(bench):
    bench.write("in.csv", "=a,b,c,d\n=1+1,@x,-2.5,+cmd\n")
    bench.run(write={"csv": "out.csv"})
    assert bench.read("out.csv") == "'=a,b,c,d\r\n'=1+1,'@x,-2.5,'+cmd\r\n"
    bench.start_over()
    bench.run(write={"csv": "out.csv", "escape_formulas": False, "delimiter": "tab", "columns": ["b"]})
    assert bench.read("out.csv") == "b\r\n@x\r\n"

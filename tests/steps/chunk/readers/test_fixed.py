import json

import pytest

from tests.steps.chunk.bench import as_csv, as_json_lines

OUT = {"jsonl": "out.jsonl"}
NAMES = {"id": "1-3", "name": "4-9"}
AMOUNTS = NAMES | {"amount": "10-14"}
PEOPLE = [{"id": "001", "name": "Jörg"}, {"id": "002", "name": ""}, {"id": "003", "name": "Al B."}]


def items(bench, content, columns=NAMES, **options):
    return bench.items(content, "in.fixed", columns=columns, **options)


def failure(bench, content, columns=NAMES, skip_limit=0, **options):
    bench.write("in", content)
    return bench.failure({"fixed": "in", "columns": columns, **options}, OUT, skip_limit=skip_limit)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("001Jörg  \n002      \n003Al B. \n", {}),
        ("\ufeff001Jörg  \r\n\r\n002      \r\n003Al B. \x1a", {}),
        ("001Jörg\n002\n003Al B.\n", {}),
        ("001Jo\u0308rg  \n002      \n003Al B. \n", {}),
        ("001Jörg  \n002\n003Al B.", {"trimmed": True}),
        ("001Jörg     \n002         \n003Al B.    \n", {}),
        ("001Jörg  xx\n002      xx\n003Al B. xx\n", {"record_length": 11}),
        ("BANK\n20260131\n001Jörg  \n002      \n003Al B. \n", {"header_line": 2}),
        ("001Jörg \n002      \n003Al B. \n", {"positions": "bytes"}),
        ("001Jörg  \n002      \n003Al B. \n".encode("cp1252"), {"encoding": "cp1252", "positions": "bytes"}),
        (
            "001Jörg  \x85002      \x85003Al B. \x85".encode("cp273"),
            {"encoding": "cp273", "line_ending": "nel"},
        ),
        (
            "HEAD     001Jörg  002      003Al B. END      ".encode("cp037"),
            {"encoding": "cp037", "line_ending": "none", "header_line": 1, "trailer": "END"},
        ),
    ],
)
def test_each_way_to_store_the_records_gives_the_same_items(bench, content, options):
    assert items(bench, content, **options) == PEOPLE


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("001Al    00012\n002Bo    000\n003Cy    00013\n", AMOUNTS, "in:2: this record ends at position 12 of 14, in amount (10-14)."),
        ("001Al    00012\n002Bo\n003Cy\n", AMOUNTS, "in:2: this record ends at position 5 of 14, in name (4-9)."),
        ("001Al    \n002Bo\n003Cy\n", NAMES, "in:2: this record ends at position 5"),
        ("001EUR\n002EU\n003USD\n", {"id": "1-3", "currency": "4-6"}, "in:2: this record ends at position 5 of 6"),
        ("001Al\n002Bo\n003C", NAMES, "in:3: this record ends at position 4 of 9, in name (4-9). The file ends there"),
        ("001Al\n002\tBo\n003Cy\n", NAMES, "in:2: this record is short, and has a tab at position 4."),
        ("001Al    \n0002Bo    \n003Cy    \n", NAMES, "in:2: this record has 10 characters, not 9."),
        ("001Al    \n002Bartholomew\n003Cy    \n", NAMES, "in:2: this record has 14 characters, not 9: 'lomew' is left over."),
        ("ID NAME  \n001Al    \n002Bo    \n", NAMES, "in:1: id (1-3): 'ID' stands where the other records have numbers."),
    ],
)  # fmt: skip
def test_a_misshapen_record_is_named_by_file_line_and_column(bench, content, columns, message):
    assert message in failure(bench, content, columns)


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        ("001Al    002Bo    ", {}, "set line_ending: none"),
        ("001Al    \x85002Bo    \x85", {}, "set line_ending: nel"),
        ("001Al    \n002Bo    \n", {"line_ending": "none"}, "has line breaks after all"),
        ("001Al\x85002Bo    \x85", {"line_ending": "nel"}, "does not have NEL after its 9 characters"),
        ("001Al    x\n002Bo    y\n", {}, "set record_length: 10"),
        ("001Al    \n002Jörg \n", {}, "set positions: bytes"),
        ("", {"header_line": 1}, "Was it delivered whole?"),
    ],
)
def test_a_wrong_layout_is_never_skipped(bench, content, options, advice):
    assert advice in failure(bench, content, skip_limit=10, **options)


def test_a_trimmed_record_is_in_doubt_only_if_its_bytes_give_other_values(bench):
    columns = {"name": "1-6", "city": "7-15"}
    assert items(bench, "Jörg  Ulm\n", columns) == [{"name": "Jörg", "city": "Ulm"}]
    assert "set positions: bytes" in failure(bench, "Jörg Ulm\n", columns)
    assert items(bench, "Jörg Ulm\n", columns, positions="bytes") == [{"name": "Jörg", "city": "Ulm"}]


def test_numbers_have_signs_and_implied_points(bench):
    cells = ["001250", "-01250", "01250-", "01250+", "-   12", "-00000", "      ", "012.50", "00125}"]
    found = items(
        bench, "".join(f"x{cell}\n" for cell in cells), {"n": {"at": "2-7", "decimals": 2}}, skip_limit=2
    )
    assert [item["n"] for item in found] == ["12.50", "-12.50", "-12.50", "12.50", "-0.12", "0.00", None]
    assert "remove 'decimals'" in bench.reasons()[8]
    assert "set sign: overpunch" in bench.reasons()[9]
    punched = {"n": {"at": "1-4", "decimals": 0, "sign": "overpunch"}}
    assert [item["n"] for item in items(bench, "012}\n012I\n0123\n", punched)] == [-120, 129, 123]


@pytest.mark.parametrize("options", [{}, {"line_ending": "none", "encoding": "cp500"}])
@pytest.mark.parametrize("is_touched", [False, True])
def test_a_load_resumes_below_its_checkpoint(bench, options, is_touched):
    records = ["HEADER   ", *(f"{n:03}name  " for n in range(250))]
    content = ("" if options else "\n").join([*records, ""]).encode(options.get("encoding", "utf-8"))
    bench.write("in", content)
    read = {"fixed": "in", "columns": NAMES, "header_line": 1, "types": {"id": "int"}, **options}
    bench.should_stop = lambda: bench.context.counters["read"] >= 30
    assert bench.run(read, OUT, size=30)[0] == 30
    if is_touched:
        bench.write("in", content)
    bench.should_stop = lambda: False
    bench.run(read, OUT, size=30)
    assert [json.loads(line)["id"] for line in bench.read("out.jsonl").splitlines()] == list(range(250))


def test_rejects_are_exported_mended_and_loaded_by_the_same_step(bench):
    columns = {"ID": "1-3", "name": "4-9", "amount": {"at": "10-14", "decimals": 2}}
    options = {"encoding": "cp273", "header_line": 1, "trailer": "END", "skip_limit": 2}
    content = "HEAD\n001Al    00012\n002Jörg  012X0\n003Cy    001\n004Di    00012\nEND\n"
    assert len(items(bench, content.encode("cp273"), columns, **options)) == 2
    assert b'{"ID": "002", "name": "J\xc3\xb6rg", "amount": "12.X0"}' in as_json_lines(bench.rejects())
    export = as_csv(bench.rejects()).decode().replace("12.X0", "12.50")
    # The short record stays bad until someone has removed the copy of its line.
    assert items(bench, export, columns, **options) == [{"ID": "002", "name": "Jörg", "amount": "12.50"}]
    mended = items(bench, export.replace("0.01,003Cy    001", "1.99"), columns, **options)
    assert mended[1] == {"ID": "003", "name": "Cy", "amount": "1.99"}

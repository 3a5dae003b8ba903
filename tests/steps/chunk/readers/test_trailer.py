import json

import pytest

from tests.steps.chunk.bench import numbered

OUT = {"jsonl": "out.jsonl"}
FILES = {
    "fixed": (lambda count: "".join(f"{n + 1:05}\n" for n in range(count)), "T006", "T"),
    "csv": (numbered, "TOTAL,6", "TOTAL"),
    "jsonl": (
        lambda count: "".join(f'{{"id": "{n + 1}"}}\n' for n in range(count)),
        '{"rows": 6}',
        '{"rows"',
    ),
}


def reader(kind, pattern):
    return {kind: "in", "trailer": pattern} | ({"columns": {"id": "1-5"}} if kind == "fixed" else {})


def ids(bench):
    return [int(json.loads(line)["id"]) for line in bench.read("out.jsonl").splitlines()]


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        pytest.param(kind, ending, marks=[pytest.mark.slow] * (kind != "csv" and "\x1a" not in ending[1:]))
        for kind in FILES
        for ending in ("", "\r\n\r\n  \n", "\x1a", "\r\n\x1a")
    ],
)
def test_a_trailer_is_passed_over_wherever_chunks_and_attempts_end(bench, kind, ending):
    rows, trailer, pattern = FILES[kind]
    for count, size in ((0, 3), (5, 3), (6, 3), (1, 1)):
        bench.start_over()
        (bench.root / "out.jsonl").unlink(missing_ok=True)
        bench.write("in", rows(count) + trailer + ending)
        for reached in range(size, count + size + 1, size):
            bench.should_stop = lambda reached=reached: bench.context.counters["read"] >= reached
            bench.run(reader(kind, pattern), OUT, size=size)
        assert ids(bench) == list(range(1, count + 1))


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("cut", [0, 2])
def test_a_cut_off_file_fails_and_goes_on_once_it_is_whole(bench, kind, cut):
    rows, trailer, pattern = FILES[kind]
    bench.write("in", rows(200)[: -cut or None])
    read = reader(kind, pattern)
    assert "in has no trailer: it ends on line 20" in bench.failure(read, OUT, size=50, skip_limit=5)
    bench.write("in", rows(210) + trailer)
    bench.run(read, OUT, size=50)
    assert ids(bench) == list(range(1, 211))


def test_a_pattern_that_also_fits_a_row_is_refused(bench):
    bench.write("in.csv", numbered(9) + "9,999\n")
    assert "in.csv:10: this fits 'trailer', but more lines follow" in bench.failure(
        {"csv": "in.csv", "trailer": "9"}, OUT
    )

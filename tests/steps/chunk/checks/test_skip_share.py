from tests.project import step

OUT = {"jsonl": "out.jsonl"}
READ = {"csv": "in.csv", "types": {"n": "int"}}


def lines(count, bad):
    return "id,n\n" + "".join(f"{n:06},{'x' if n < bad else 1}\n" for n in range(count))


def test_a_share_is_exact_at_the_end_however_the_file_begins(bench):
    bench.write("in.csv", lines(300, bad=3))
    assert bench.run(READ, OUT, size=50, skip_limit="1%") == (300, 297, 0, 3)


def test_one_bad_item_too_many_fails_until_the_share_is_raised(bench):
    bench.write("in.csv", lines(299, bad=3))
    for _ in range(2):
        message = bench.failure(READ, OUT, size=50, skip_limit="1%")
        assert (
            "3 of 299 items are bad, but the skip_limit of 1% allows 2. out.jsonl was not written." in message
        )
    assert not (bench.root / "out.jsonl").exists()
    assert bench.run(READ, OUT, size=50, skip_limit="1.5 %") == (299, 296, 0, 3)


def test_a_file_of_bad_items_is_given_up_early(bench):
    bench.write("in.csv", lines(60_000, bad=60_000))
    assert "2,000 of the first 2,000 items are bad" in bench.failure(READ, OUT, skip_limit="1%")


def test_a_long_run_of_bad_items_is_borne_if_the_file_is_large_enough(bench):
    bench.write("in.csv", lines(15_000, bad=1500))
    assert bench.run(READ, OUT, skip_limit="10%") == (15_000, 13_500, 0, 1500)


def test_the_share_is_that_of_all_parts_together(project):
    project.write("a.csv", lines(3, bad=2))
    project.write("b.csv", lines(97, bad=0))

    def define(share):
        read, write = READ | {"csv": "{{ partition }}.csv"}, {"jsonl": "{{ partition }}.jsonl"}
        chunk = {"read": read, "write": write, "skip_limit": share, "size": 2}
        project.one_step({"chunk": chunk, "partition": {"values": ["a", "b"]}})

    define("1.9%")
    for command in ("run", "restart"):
        error = step(project.json(command, "c", code=1), "s")["error"]
        assert "2 of 100 items are bad" in error
        assert (
            "The part a has 2 of them. Every part has written its good items, and published its file."
            in error
        )
    define("2%")
    done = step(project.json("restart", "c"), "s")
    assert (done["exit_status"], done["counters"]["write"]) == ("COMPLETED_WITH_SKIPS", 98)

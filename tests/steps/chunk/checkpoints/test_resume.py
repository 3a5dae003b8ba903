import os

import pytest

from chainflow import StepFailed
from chainflow.steps.chunk.checkpoints.session import ChunkSession
from chainflow.steps.chunk.readers.lines import LineBuffer
from tests.steps.chunk.bench import TABLE, numbered

IDS = "SELECT id FROM t ORDER BY id"


def ids(count):
    return [(n,) for n in range(1, count + 1)]


def stop_after(bench, count, *arguments, **keys):
    bench.should_stop = lambda: bench.context.counters["read"] >= count
    assert bench.run(*arguments, **keys)[0] == count
    bench.should_stop = lambda: False


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_untouched_file_is_resumed_with_a_seek(bench, monkeypatch, encoding):
    content = "id,name\r\n" + "".join(f"{n},café\r\n" for n in range(5000))
    bench.write("in.csv", content.encode(encoding))
    ends = {"csv": "in.csv", "encoding": encoding}, {"csv": "out.csv", "encoding": encoding}
    stop_after(bench, 4000, *ends)
    assert not (bench.root / "out.csv").exists()
    consumed, consume = [], LineBuffer.consume
    monkeypatch.setattr(
        LineBuffer, "consume", lambda self, count: consumed.append(count) or consume(self, count)
    )
    assert bench.run(*ends) == (5000, 5000, 0, 0)
    assert sum(consumed) == 1001
    assert (bench.root / "out.csv").read_bytes() == content.encode(encoding)
    assert not list(bench.root.glob(".*.part"))


def test_the_bad_line_can_be_mended_even_by_an_editor_that_changes_line_endings(db):
    db.write("in.csv", numbered(30, bad={25}))
    db.failure(size=10)
    db.write("in.csv", "\ufeff" + numbered(31).replace("\n", "\r\n"))
    assert db.run(size=7) == (31, 31, 0, 0)
    assert db.sql(IDS) == ids(31)


@pytest.mark.parametrize("changed", [numbered(30).replace("\n5,5", "\n5,6"), numbered(5)], ids=len)
def test_a_change_above_the_checkpoint_is_refused(bench, changed):
    bench.sql("CREATE TABLE t (id INTEGER, amount)")
    bench.write("in.csv", numbered(30))
    before = (bench.root / "in.csv").stat()
    stop_after(bench, 20, size=10)
    bench.write("in.csv", changed)
    os.utime(bench.root / "in.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bench.failure() == (
        "in.csv has changed within its first 21 lines, which are already loaded. Put those back as they were, even"
        " any that were skipped, and restart; the lines below may change. Or remove what it has written, which would"
        " otherwise be there twice, and start over: chainflow restart 1 --again"
    )
    bench.write("in.csv", numbered(30))
    bench.run()
    assert bench.sql(IDS) == ids(30)


def test_a_file_that_is_still_growing_is_noticed(bench):
    bench.module(f"def grow(row):\n with open({str(bench.root / 'in.csv')!r}, 'a') as file: file.write('0')")
    bench.write("in.csv", numbered(3))
    assert "changed while it was being read" in bench.failure(
        write={"csv": "o.csv"}, process="own:grow", size=1
    )


def test_a_finished_step_does_nothing_again_and_needs_no_input(db):
    db.write("in.csv", numbered(3))
    db.run()
    (db.root / "in.csv").unlink()
    assert db.run() == (3, 3, 0, 0)
    assert db.sql(IDS) == ids(3)


def test_an_attempt_that_wakes_after_it_was_replaced_writes_nothing(db):
    own = db.module("def freeze(row):\n if row['id'] == '15': meanwhile()\n return row")
    db.write("in.csv", numbered(30))
    own.meanwhile = lambda: db.run(size=10)
    assert "another attempt has taken over" in db.failure(process="own:freeze", size=10)
    assert db.sql(IDS) == ids(30)


def test_nor_does_it_touch_the_draft_of_a_file(bench):
    own = bench.module("def freeze(row):\n if row['id'] == '15': meanwhile()\n return row")
    bench.write("in.csv", numbered(40))
    own.meanwhile = lambda: stop_after(bench, 30, write={"csv": "out.csv"}, size=10)
    with pytest.raises(StepFailed, match="taken over"):
        bench.run(write={"csv": "out.csv"}, process="own:freeze", size=10)
    bench.run(write={"csv": "out.csv"})
    assert bench.read("out.csv").split() == numbered(40).split()


@pytest.mark.parametrize("went_through", [False, True])
def test_a_connection_that_is_lost_at_the_commit_is_survived(pg, monkeypatch, went_through):
    pg.sql("CREATE TABLE t (id INTEGER, amount INTEGER CHECK (amount > 0))")
    pg.write("in.csv", numbered(30, bad={15}))
    commit, losses = ChunkSession.commit, []

    def lose(session):
        if pg.context.counters["read"] == 10 and not losses:
            losses.append(session)
            if went_through:
                commit(session)
            session.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        commit(session)

    monkeypatch.setattr(ChunkSession, "commit", lose)
    assert pg.run(size=10, skip_limit=1) == (30, 29, 0, 1)
    assert losses
    assert pg.sql(IDS) == [row for row in ids(30) if row != (15,)]


def test_a_checkpoint_is_not_applied_to_something_else(bench):
    bench.write("in.csv", numbered(30))
    bench.sql("CREATE TABLE t (id, amount)", "CREATE TABLE u (id, amount)")
    stop_after(bench, 10, size=10)
    assert "the writer was table t and is now table u" in bench.failure(write=TABLE | {"table": "u"})


@pytest.mark.parametrize(("lost", "message"), [(".*.part", "held what was"), (".chainflow/*", "is not here")])
def test_a_lost_draft_or_ledger_is_not_passed_over(bench, lost, message):
    bench.write("in.csv", numbered(30))
    stop_after(bench, 10, write={"csv": "out.csv"}, size=10)
    next(bench.root.glob(lost)).unlink()
    assert message in bench.failure(write={"csv": "out.csv"})


def test_parts_may_not_write_one_file(bench):
    assert "every part would write out.csv" in bench.failure(
        write={"csv": "out.csv"}, part="a", partition="a"
    )

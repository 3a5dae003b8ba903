import threading
from datetime import timedelta

from chainflow.engine.handlers.file_poller import FilePoller, FileWait
from chainflow.engine.handlers.file_watch import FileWatch
from tests.project import eventually

OFTEN = timedelta(seconds=0.01)


def test_many_waits_share_a_thread_and_one_that_hangs_holds_up_no_other(tmp_path):
    poller, ended, released = FilePoller(), {}, threading.Event()

    class HungShare(FileWatch):
        def arrived_files(self, now):
            released.wait()
            raise OSError(5, "Input/output error", "share")

    def add(name, kind=FileWatch):
        wait = FileWait(kind(tmp_path, name), OFTEN, lambda outcome: ended.setdefault(name, outcome))
        poller.add(wait)
        return wait

    before = threading.active_count()
    add("share", HungShare)
    waits = [add(f"{number}.csv") for number in range(100)]
    waits[7].is_cancelled = True
    for name in ("7.csv", "99.csv"):
        (tmp_path / name).write_text("x")
    eventually(lambda: poller.keep_going() or ended)
    assert threading.active_count() - before < 10
    released.set()
    eventually(lambda: "share" in ended)
    poller.close()
    assert {name: outcome.error for name, outcome in ended.items()} == {
        "99.csv": None,
        "share": "cannot read share: Input/output error.",
    }

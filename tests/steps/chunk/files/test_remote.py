import gzip
import shutil

import pytest

from chainflow.connections.file_servers.base import ServerUnreachable
from tests.relay import Relay
from tests.steps.chunk.bench import TABLE, numbered


@pytest.fixture
def on(bench):
    """Give the bench the settings for a place, and return the place's URL."""
    bench.sql("CREATE TABLE t (id INTEGER, amount INTEGER CHECK (amount >= 0))")

    def use(place):
        bench.file_servers = {place.server: place.settings}
        return place.url

    return use


def ids(bench):
    return [id for (id,) in bench.sql("SELECT id FROM t ORDER BY id")]


def move_to_another_machine(bench):
    shutil.rmtree(bench.root / ".chainflow")


def test_a_packed_file_goes_from_server_to_server_under_any_name(bench, on, remote):
    name = "sales [1]*?#%20 é.csv.gz"
    remote.put(name, gzip.compress(numbered(25).encode()))
    remote.put("sales 1xx#%20 é.csv.gz", b"another file")
    url = on(remote)
    assert bench.run({"csv": f"{url}/{name}"}, {"csv": f"{url}/new/day/{name}"}, size=10) == (25, 25, 0, 0)
    assert gzip.decompress(remote.get(f"new/day/{name}")).decode().split() == numbered(25).split()
    assert len(remote.names()) == 3
    assert not list((bench.root / ".chainflow/drafts").iterdir())
    bench.start_over()
    assert bench.failure({"csv": f"{url}/no.csv"}).startswith(
        f"cannot read {url}/no.csv: there is no such file."
    )


@pytest.mark.parametrize(
    ("kind", "name", "keys"),
    [
        ("parquet", "a.parquet", {}),
        ("parquet", "a.parquet.zip", {}),
        ("fixed", "a.txt.xz", {"columns": {"id": "1-3", "amount": "4-6"}}),
    ],
)
def test_every_format_goes_to_a_server_and_back(bench, on, sftp, kind, name, keys):
    file = {kind: f"{on(sftp)}/{name}", **keys}
    bench.write("in.csv", numbered(25))
    bench.run(write=file, size=10)
    bench.start_over()
    bench.run(file, size=10, expect={"sum": {"id": "325"}})
    assert (ids(bench), sftp.names()) == (list(range(1, 26)), [name])


def test_a_file_may_change_between_attempts_only_below_what_is_loaded(bench, on, remote):
    read = {"csv": f"{on(remote)}/in.csv"}
    remote.put("in.csv", numbered(30, bad=[25]))
    assert bench.failure(read, size=10).startswith(f"{read['csv']}:26: ")
    # Of the same size, and within the same second.
    remote.put("in.csv", numbered(30, bad=[25]).replace("\n3,3", "\n3,4"))
    assert "has changed within its first 21 lines" in bench.failure(read, size=10)
    remote.put("in.csv", numbered(30))
    bench.run(read, size=10)
    assert ids(bench) == list(range(1, 31))


def test_a_file_that_grows_during_the_load_is_caught_before_its_cut_line_is_loaded(bench, on, remote):
    read = {"csv": f"{on(remote)}/in.csv"}
    remote.put("in.csv", numbered(15)[:-2])
    own = bench.module("def process(item): return hook() or item")
    own.hook = lambda: remote.put("in.csv", numbered(30)) if own.__dict__.pop("is_first", False) else None
    own.is_first = True
    assert "changed while it was being read" in bench.failure(read, size=10, process="own:process")
    bench.run(read, size=10)
    assert bench.sql("SELECT count(*), sum(id), sum(amount) FROM t") == [(30, 465, 465)]


@pytest.mark.parametrize("keys", [{}, {"connection": "dwh"}], ids=["own checkpoints", "shared checkpoints"])
def test_an_output_appears_whole_wherever_the_step_goes_on(bench, on, sftp, keys, capsys):
    write = {"csv": f"{on(sftp)}/out.csv", **keys}
    sftp.put("out.csv", "yesterday")
    bench.write("in.csv", numbered(25) + "26\n")
    bench.failure(write=write, size=10)
    bench.failure(write=write, size=10)
    assert "resuming after item 20" in capsys.readouterr().out
    assert (sftp.names(), sftp.get("out.csv")) == (["out.csv"], b"yesterday")
    move_to_another_machine(bench)
    bench.write("in.csv", numbered(30))
    assert bench.run(write=write, size=10) == (30, 30, 0, 0)
    assert "beginning from the top" in capsys.readouterr().out
    assert (sftp.names(), sftp.get("out.csv").decode().split()) == (["out.csv"], numbered(30).split())


def test_a_draft_left_on_the_first_machine_is_not_taken_for_the_second_machine_s(bench, on, sftp):
    write, state = {"csv": f"{on(sftp)}/out.csv", "connection": "dwh"}, bench.root / ".chainflow"
    bench.write("in.csv", numbered(25).replace(",", ",000") + "26\n")
    bench.failure(write=write, size=10)
    state.rename(bench.root / "first")
    bench.write("in.csv", numbered(15) + "16\n")
    bench.failure(write=write, size=10)
    move_to_another_machine(bench)
    (bench.root / "first").rename(state)
    bench.write("in.csv", numbered(30))
    bench.run(write=write, size=10)
    assert sftp.get("out.csv").decode().split() == numbered(30).split()
    assert not list((state / "drafts").iterdir())


def test_inserted_rows_are_not_doubled_for_the_sake_of_a_file_beside_them(bench, on, sftp):
    write = [TABLE, {"csv": f"{on(sftp)}/out.csv"}]
    bench.write("in.csv", numbered(30, bad=[25]))
    bench.failure(write=write, size=10)
    move_to_another_machine(bench)
    bench.write("in.csv", numbered(30))
    assert "is on another machine. Restart there." in bench.failure(write=write, size=10)
    assert (ids(bench), sftp.names()) == (list(range(1, 21)), [])


def test_a_file_that_was_sent_and_collected_is_not_sent_again(bench, on, sftp):
    write = {"csv": f"{on(sftp)}/out.csv"}
    bench.write("in.csv", numbered(5))
    bench.run(write=write)
    (sftp.folder / "out.csv").unlink()
    assert bench.run(write=write) == (5, 5, 0, 0)
    assert sftp.names() == []


def test_dropped_connections_are_retried_and_leave_nothing_behind(bench, on, remote):
    content = "id,note\r\n" + "".join(f"{n},{'x' * 2000}\r\n" for n in range(200))
    remote.put("in.csv", content)
    with Relay(remote.port) as relay:
        url, relay.drop_after = on(remote.through(relay.port)), 100_000
        own = bench.module("def process(item): return hook() or item")
        own.hook = lambda: setattr(relay, "drop_after", 100_000)
        bench.run({"csv": f"{url}/in.csv"}, {"csv": f"{url}/out.csv"}, process="own:process")
    assert relay.drops == 2
    assert (remote.names(), remote.get("out.csv").decode()) == (["in.csv", "out.csv"], content)


def test_a_server_that_has_answered_is_waited_for_and_one_that_never_has_is_not(bench, on, sftp, capsys):
    bench.write("in.csv", numbered(5))
    with Relay(sftp.port) as relay:
        write, relay.state = {"csv": f"{on(sftp.through(relay.port))}/out.csv"}, "down"
        with pytest.raises(
            ServerUnreachable, match=f"cannot write {write['csv']}: the server does not answer"
        ):
            bench.run(write=write)
        assert relay.connections == 3
        own = bench.module("def process(item): return hook() or item")
        relay.state, own.hook = "open", lambda: setattr(relay, "state", "down")
        bench.should_stop = lambda: relay.connections > 7 and setattr(relay, "state", "open")
        bench.run(write=write, process="own:process", retry_delay="0.01s")
    assert "waiting for the server to come back" in capsys.readouterr().out
    assert sftp.get("out.csv").decode().split() == numbered(5).split()

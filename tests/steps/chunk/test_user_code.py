import pytest

OWN = """
    written, opened, closed, troubles = [], [], [], {}

    def trouble(n):
        if n in troubles:
            raise troubles.pop(n)

    class Numbers:
        def __init__(self, context):
            self.next, self.last = 0, context.params["last"]
        def read(self):
            self.next += 1
            trouble(self.next)
            return self.next if self.next <= self.last else None
        def position(self):
            return self.next
        def seek(self, position):
            opened.append(position)
            self.next = position

    def numbers(context):
        for n in range(1, context.params["last"] + 1):
            trouble(n)
            yield n

    class Collect:
        def write(self, items):
            trouble(-items[0])
            if 13 in items:
                raise ValueError("unlucky")
            written.extend(items)
        def close(self):
            closed.append(True)

    def collect(items, context):
        written.extend(items)
"""


def run(bench, reader, writer="Collect", last=10, **keys):
    return bench.run(
        {"python": f"own:{reader}"}, {"python": f"own:{writer}"}, params={"last": last}, size=4, **keys
    )


@pytest.mark.parametrize(("reader", "seeks"), [("Numbers", [4, 8]), ("numbers", [])])
def test_a_reader_goes_back_to_the_checkpoint_for_a_retry_and_for_a_restart(bench, reader, seeks):
    own = bench.module(OWN)
    own.troubles.update({6: ConnectionError(), 10: PermissionError()})
    with pytest.raises(PermissionError):
        run(bench, reader, "collect")
    assert run(bench, reader, "collect") == (10, 10, 0, 0)
    assert (own.written, own.opened) == (list(range(1, 11)), seeks)


def test_a_reader_may_skip_an_item(bench):
    bench.module(OWN).troubles[3] = ValueError("torn")
    assert run(bench, "Numbers", skip_limit=1) == (10, 9, 0, 1)
    assert bench.reasons() == {3: "ValueError: torn"}


def test_narrowing_and_retries_give_a_writer_no_item_twice(bench):
    own = bench.module(OWN)
    own.troubles[-15] = TimeoutError()
    assert run(bench, "Numbers", last=16, skip_limit=1) == (16, 15, 0, 1)
    assert own.written == [n for n in range(1, 17) if n != 13]
    assert own.closed == [True]


def test_a_writer_that_cannot_undo_is_not_narrowed_just_to_fail(bench):
    own = bench.module(OWN.replace("13", "15"))
    with pytest.raises(Exception, match="4 items from own:Numbers:13 on: ValueError: unlucky"):
        run(bench, "Numbers", last=16)
    assert own.written == list(range(1, 13))


def test_a_missing_method_is_named(bench):
    bench.module(OWN)
    assert "own:Collect has no plain method read()" in bench.failure(
        {"python": "own:Collect"}, {"csv": "o.csv"}
    )

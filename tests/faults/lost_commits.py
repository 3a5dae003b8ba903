"""A store whose answer to a commit is lost, so that its caller cannot know what became of the transaction."""

from contextlib import contextmanager

from chainflow.engine.runtime import outage
from chainflow.store.backends.base import StoreOutage
from chainflow.store.database import Store


def lose_one_answer(monkeypatch, is_the_one, *, committed=True):
    """Breaks the first transaction at whose end `is_the_one(tx)` holds. Returns a list that is then not empty."""
    write, lost = Store.write, []

    @contextmanager
    def unreliable(store):
        with write(store) as tx:
            yield tx
            if breaks := not lost and is_the_one(tx):
                lost.append(StoreOutage("the answer to a commit was lost."))
            if breaks and not committed:
                raise lost[0]
        if breaks:
            raise lost[0]

    monkeypatch.setattr(Store, "write", unreliable)
    monkeypatch.setattr(outage, "_PAUSE", 0)
    return lost

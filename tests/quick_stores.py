"""Give a test's new SQLite store the bytes of one that was migrated before, which saves a sixth of a second each.

The tests of the store itself, and every other process, still run the migrations.
"""

import os
import tempfile
from contextlib import suppress

import pytest

from chainflow.store.backends.sqlite import Sqlite
from chainflow.store.database import Store


@pytest.fixture(scope="session")
def bytes_of_a_new_store(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "state.db"
    Store.open(str(file)).close()
    return file.read_bytes()


@pytest.fixture(autouse=True)
def quick_stores(request, bytes_of_a_new_store):
    create_location = Sqlite.create_location

    def create_store(backend):
        create_location(backend)
        if not backend.file.exists():
            # By a link, so that a process which is making the same store never meets half a file.
            with suppress(OSError), tempfile.TemporaryDirectory(dir=backend.file.parent) as folder:
                draft = backend.file.parent / folder / "state.db"
                draft.write_bytes(bytes_of_a_new_store)
                os.link(draft, backend.file)

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.nodeid.startswith("tests/store/"):
            patch.setattr(Sqlite, "create_location", create_store)
        yield

"""Keep a workspace and its store between the requests of a server, so that a page costs only what it shows."""

import threading
from typing import Self

from chainflow.api.admin.store_watch import StoreWatch
from chainflow.api.context import Context
from chainflow.protocols.people import Person
from chainflow.store.database import Store
from chainflow.workspace.folder import Folder
from chainflow.workspace.folder_cache import FolderWatcher


class _ThreadStore(Store):
    """Serves the requests of one thread in turn, and keeps its compiled statements for the next."""

    def __init__(self, folder: Folder, watch: StoreWatch) -> None:
        super().__init__(folder.store)
        self._watch, self._is_prepared = watch, False

    def prepare(self) -> Self:
        if not self._is_prepared:
            self._watch.check_has_tables(self)
            super().prepare()
            self._is_prepared = self._watch.has_had_tables = True
        return self

    def close(self) -> None:
        """Stay open, since the request may have more use cases to call."""

    def end_request(self) -> None:
        self._is_prepared = False
        # An open file would hide from us that it was deleted, or that a backup has taken its place.
        if self.file:
            self.disconnect()

    def disconnect(self) -> None:
        super().close()


class ServerState:
    """Makes the contexts of requests that only read. One that acts takes a plain `Context`, which keeps nothing."""

    def __init__(self, folder: Folder) -> None:
        self.store_watch = StoreWatch(folder)
        self._folder = folder
        self._watcher = FolderWatcher(folder)
        self._stores: dict[int, _ThreadStore] = {}

    def context(self, user: Person | str) -> Context:
        return Context(self._watcher.current(), user, store=self._store())

    def store_context(self) -> Context:
        """Return the context in which to find out who is asking. It keeps the store, and nothing of the files."""
        return Context(self._folder, "web", store=self._store())

    def _store(self) -> Store:
        if (thread := threading.get_ident()) not in self._stores:
            self._stores[thread] = _ThreadStore(self._folder, self.store_watch)
        return self._stores[thread]

    def check_store(self, *, will_act: bool) -> None:
        """Raise StoreError if the store is gone. An action has a store of its own, which would make it anew."""
        self.store_watch.check_exists()
        if will_act:
            self.store_watch.check_has_tables(self._store())

    def end_request(self) -> None:
        self.store_watch.look()
        if store := self._stores.get(threading.get_ident()):
            store.end_request()

    def close(self) -> None:
        while self._stores:
            self._stores.popitem()[1].disconnect()

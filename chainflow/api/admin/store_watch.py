"""Notice that a server's store is deleted or emptied. To open it would make a new one, in which all seems well."""

from chainflow.api.context import Context
from chainflow.protocols.errors import StoreError
from chainflow.store.database import Store
from chainflow.workspace.folder import Folder

_ADVICE = "Put it or a backup back or, to begin with an empty one, start the server again."


class StoreWatch:
    """Remembers whether the store has been there."""

    def __init__(self, folder: Folder) -> None:
        self._file = Store(folder.store).file
        self._has_existed = self.has_had_tables = False
        self.look()

    def look(self) -> None:
        self._has_existed = self._has_existed or not self._is_missing()

    def check_exists(self) -> None:
        """Raise StoreError if the store was there, and is gone."""
        if self._has_existed and self._is_missing():
            raise StoreError(f"the store {self._file} is gone. {_ADVICE}")

    def check_has_tables(self, store: Store) -> None:
        """Raise StoreError if the store has had its tables, and has lost them."""
        if self.has_had_tables and store.revision() is None:
            raise StoreError(f"the store {store.label} has lost its tables. {_ADVICE}")

    def check_answers(self, context: Context) -> None:
        """Raise a ChainflowError unless the store is there, answers, and still has its tables."""
        self.check_exists()
        with context.unopened_store() if self._has_existed else context.open_store() as store:
            if store.revision() is None:
                raise StoreError(f"the store {store.label} has lost its tables.")
        self.has_had_tables = True

    def _is_missing(self) -> bool:
        return self._file is not None and not self._file.exists()

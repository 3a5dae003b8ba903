"""Define the context that every use case takes. It loads the files and the store only when one asks for them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from chainflow.protocols.environment import TOKEN_VARIABLE, user_name, utc_now
from chainflow.protocols.errors import BadInput, Forbidden
from chainflow.protocols.people import Person
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from chainflow.api.permissions import Permissions
    from chainflow.store.database import Store
    from chainflow.store.queries.request_keys import Receipt, RequestKey
    from chainflow.workspace.files import Workspace


class Context:
    """Says in which workspace and store a use case works, and who is asking. It serves one command or request."""

    def __init__(
        self, folder: Folder, user: Person | str | None = None, *, store: "Store | None" = None
    ) -> None:
        """`user` is a person, or the name of something that is none.

        By default it is the person of this process's personal token, or else its account.
        """
        self.folder = folder
        self._asker = user
        # One that a server keeps between requests.
        self._store = store
        # Set by `idempotency.py`, while it carries out a request that may be sent twice.
        self.request_key: RequestKey | None = None

    @property
    def user(self) -> str:
        """Return the name for the audit trail."""
        return self._identity[0]

    @property
    def person(self) -> Person | None:
        """Return who is asking, or None for a shared token and for an account that `people` does not list."""
        return self._identity[1]

    @cached_property
    def _identity(self) -> tuple[str, Person | None]:
        if isinstance(self._asker, Person):
            return self._asker.name, self._asker
        if self._asker:
            return self._asker, None
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            person = self._person_of(token)
            return person.name, person
        from chainflow.workspace.people import identify_account

        return identify_account(self.folder, user_name())

    def _person_of(self, token: str) -> Person:
        from chainflow.api.people.sessions import person_of_token

        if person := person_of_token(Context(self.folder, user_name()), token, utc_now()):
            return person
        raise Forbidden(
            f"the token in {TOKEN_VARIABLE} is unknown, has expired or was revoked, or its person has no role"
            " any more. Give a personal token that is valid, or unset it."
        )

    @cached_property
    def permissions(self) -> "Permissions":
        """Return what the asker may do. An account on the machine can read the store itself, and so has no limits."""
        from chainflow.api.permissions import Permissions

        person = self._asker if isinstance(self._asker, Person) else None
        if not (person and person.limits):
            return Permissions.unlimited(person)
        with self._prepared_store(anywhere=False) as store:
            return Permissions.limited(person, store, self.folder)

    @cached_property
    def workspace(self) -> "Workspace":
        from chainflow.workspace.files import Workspace

        return Workspace(self.folder)

    def unopened_store(self) -> "Store":
        """Return the store as it is, without creating or upgrading it."""
        from chainflow.store.database import Store

        return self._store or Store(self.folder.store)

    def open_store(self, *, anywhere: bool = False) -> "Store":
        """Open the store, upgrading it if need be. Unless `anywhere`, none is created outside a workspace."""
        if isinstance(self._asker, Person):
            # Now, since it takes transactions of its own, and a use case may ask in the middle of one.
            self.permissions  # noqa: B018
        return self._prepared_store(anywhere=anywhere)

    def _prepared_store(self, *, anywhere: bool) -> "Store":
        folder, store = self.folder, self.unopened_store()
        if not (anywhere or store.exists() or folder.settings_file.exists() or folder.chain_files()):
            raise BadInput(folder.no_chains_advice)
        return store.prepare()

    @contextmanager
    def read(self) -> Iterator["Connection"]:
        """Open the store for one transaction that only reads."""
        with self.open_store() as store, store.read() as tx:
            yield tx

    @contextmanager
    def write(self) -> Iterator["Connection"]:
        """Open the store for one transaction that writes."""
        with self.open_store() as store, store.write() as tx:
            yield tx

    def record_work(self, tx: "Connection", receipt: "Receipt", details: object = None) -> None:
        """Store the request's key, if it has one, in the transaction that does its work. Raises Refused if it is used.

        `details` is a result whose keys belong in the answer.
        """
        if self.request_key:
            from chainflow.api.serialize import to_json
            from chainflow.store.queries import request_keys

            request_keys.use(
                tx, self.request_key, receipt._replace(details=to_json(details or {})), utc_now()
            )

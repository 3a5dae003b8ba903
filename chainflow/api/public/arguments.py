"""Turn the arguments of the public functions into what the use cases take."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from chainflow.api.context import Context
from chainflow.api.results import (
    Chain,
)
from chainflow.protocols.errors import BadInput
from chainflow.workspace.folder import Folder

if TYPE_CHECKING:
    pass

PathLike = str | os.PathLike[str]
# One name, or several.
Names = str | Iterable[str]

logger = logging.getLogger("chainflow")


def context_for(
    chain: Chain | PathLike | None, root: PathLike | None, profile: str | None, db: PathLike | None = None
) -> Context:
    root = root or (chain.workspace if isinstance(chain, Chain) else None)
    if profile is None and isinstance(chain, Chain):
        profile = chain.profile
    return Context(Folder.at(root, None if db is None else os.fspath(db), profile))


def target_of(chain: Chain | PathLike) -> str:
    return (chain.job or os.fspath(chain.file)) if isinstance(chain, Chain) else os.fspath(chain)


def as_list(steps: Names) -> list[str]:
    return [steps] if isinstance(steps, str) else list(steps)


def checked_params(params: Mapping[str, object] | None) -> dict[str, object]:
    """Refuse values that would reach the steps as their `str`, so that None never becomes the text 'None'."""
    for name, value in (params or {}).items():
        if value is None or isinstance(value, bytes | list | tuple | set | Mapping):
            raise BadInput(
                f"parameter '{name}' is {value!r:.60}. Give text, a number, a bool, a date or a path,"
                " or leave it out to get its default."
            )
    return dict(params or {})

"""Tell whether anything that was read from a workspace has changed since, its SQL files included."""

import json
from collections.abc import Mapping

from chainflow.workspace.folder import Folder, Stamp


def with_sql_stamps(fingerprint: str, stamps: Mapping[str, Stamp]) -> str:
    """Add the SQL files to a folder's fingerprint. They are spelled out, since only the chains could name them."""
    return f"{fingerprint}\n{json.dumps(stamps, sort_keys=True)}" if stamps else fingerprint


def fingerprint_now(folder: Folder, earlier: str) -> str:
    """Return the folder's fingerprint with the SQL files of an earlier one. They are equal if nothing changed."""
    sql_files = earlier.partition("\n")[2] or "{}"
    stamps = folder.cache.watch if folder.cache else folder.stamps
    return folder.cached(
        ("fingerprint", sql_files),
        lambda: with_sql_stamps(folder.fingerprint(), stamps(json.loads(sql_files))),
    )

"""Refuse an SQLite that is too old for chainflow's own statements. Python mostly uses the system's."""

import sqlite3

from chainflow.protocols.errors import ChainflowError

# That of RHEL 8. Upserts and window functions are the newest things that we use.
LOWEST_VERSION = (3, 26)


def check_sqlite_version(needed_by: str) -> None:
    if sqlite3.sqlite_version_info < LOWEST_VERSION:
        lowest, found = (".".join(map(str, each)) for each in (LOWEST_VERSION, sqlite3.sqlite_version_info))
        raise ChainflowError(
            f"{needed_by} needs SQLite {lowest} or newer, but this Python uses {found}. Upgrade the system's"
            " SQLite, or install chainflow on a Python that brings its own, as those of uv and conda do."
        )

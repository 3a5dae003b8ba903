"""Judge from a statement's words what it does to the transaction, and whether running it twice does harm."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from chainflow.steps.supervision import Commits

_WRITES_NOTHING = frozenset(
    {"SHOW", "USE", "RESET", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE"}
    | {"PRAGMA", "LOCK", "UNLOCK", "DEALLOCATE", "ATTACH", "DETACH", "DESCRIBE"}
)
_CHANGES_ROWS = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "INTO"})
# Any other word before a parenthesis may be a function that writes.
_NO_SIDE_EFFECTS = frozenset(
    {"SELECT", "FROM", "JOIN", "WHERE", "AND", "OR", "NOT", "IN", "EXISTS", "AS", "ON", "OVER", "VALUES"}
    | {"COUNT", "SUM", "MIN", "MAX", "AVG", "COALESCE", "CAST", "NOW", "SLEEP", "PG_SLEEP"}
)
_MAINTENANCE = frozenset(
    {"VACUUM", "ANALYZE", "REINDEX", "REFRESH", "OPTIMIZE", "CHECK", "TRUNCATE", "GRANT"}
)
_DDL = frozenset({"CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "GRANT", "REVOKE"})
_IMPLICIT_COMMIT = {
    "mysql": _DDL | {"LOCK", "FLUSH", "OPTIMIZE", "REPAIR", "CHECK", "INSTALL", "UNINSTALL"},
    "oracle": _DDL | {"ANALYZE", "COMMENT", "PURGE", "FLASHBACK", "AUDIT", "NOAUDIT"},
}
_MYSQL_PROGRAMS = frozenset({"CALL", "EXECUTE", "BEGIN", "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR"})
_AFTER_BEGIN = frozenset({"", ";", "TRAN", "TRANSACTION", "WORK"})


class Effects(NamedTuple):
    """These say what one statement does to the transaction and to the data."""

    begins: bool = False
    # It is a COMMIT, or the server commits before and after it.
    commits: bool = False
    commits_implicitly: bool = False
    rolls_back: bool = False
    # It may commit a part of its work and then fail, as a procedure can.
    may_commit_inside: bool = False
    writes: bool = True
    # Running it a second time neither doubles nor loses rows.
    is_repeatable: bool = False


def effects_of(keys: Sequence[str], dialect: str, *, after_drop: bool = False) -> Effects:
    """Judge a statement by its words and symbols. `after_drop` says that the one before it was a DROP."""
    first, second, *_ = [*keys, "", ""]
    head = set(keys[:7])
    if (first, second) == ("START", "TRANSACTION") or (first == "BEGIN" and _is_transaction(second, dialect)):
        return Effects(begins=True, commits=dialect == "mysql", writes=False)
    if first in ("COMMIT", "END") and second != "PREPARED":
        return Effects(commits=True, writes=False)
    if first in ("ROLLBACK", "ABORT"):
        return Effects(rolls_back="TO" not in head, writes=False)
    is_local = second == "SESSION" or (dialect == "mysql" and "TEMPORARY" in keys[:4]) or second == "PREPARE"
    implicit = first in _IMPLICIT_COMMIT.get(dialect, ()) and not is_local
    implicit |= dialect == "mysql" and first == "ANALYZE" and "TABLE" in keys[:3]
    is_guarded = "EXISTS" in head or (first == "CREATE" and ("REPLACE" in head or after_drop))
    copies_rows = "TABLE" in head and not {"SELECT", "AS"}.isdisjoint(keys)
    return Effects(
        commits=implicit,
        commits_implicitly=implicit,
        may_commit_inside=_may_commit_inside(first, keys, dialect),
        writes=_writes(first, keys, dialect) and not is_local,
        is_repeatable=(first in _MAINTENANCE and _CHANGES_ROWS.isdisjoint(keys[:2]))
        or (first in ("CREATE", "DROP") and is_guarded and not copies_rows),
    )


def _is_transaction(after_begin: str, dialect: str) -> bool:
    return dialect in ("postgresql", "sqlite") or (dialect != "oracle" and after_begin in _AFTER_BEGIN)


def _may_commit_inside(first: str, keys: Sequence[str], dialect: str) -> bool:
    match dialect:
        case "postgresql":
            return first in ("CALL", "DO") or ("CONCURRENTLY" in keys[:4] and first in ("CREATE", "REINDEX"))
        case "mysql":
            return first in _MYSQL_PROGRAMS or ":" in keys[1:2]
        case "sqlite":
            return "FAIL" in keys[:3]
    return first != "CREATE" and "COMMIT" in keys


def _writes(first: str, keys: Sequence[str], dialect: str) -> bool:
    if first not in ("SELECT", "WITH", "VALUES", "SET", "EXPLAIN"):
        return first not in _WRITES_NOTHING or "PREPARED" in keys[:2]
    calls = (word for word, after in pairwise(keys) if after == "(" and word[0].isalpha())
    may_call = dialect != "sqlite" and not _NO_SIDE_EFFECTS.issuperset(calls)
    return may_call or not _CHANGES_ROWS.isdisjoint(keys)


class CommitLog:
    """The log records which of a script's statements are committed. It keeps only those that write."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._committed: list[list[int]] = []
        self._unrepeatable: set[int] = set()
        self._may_retry = True

    @property
    def has_commits(self) -> bool:
        return bool(self._committed)

    def add(self, number: int, effects: Effects) -> None:
        if effects.writes:
            self.pending.append(number)
            if not effects.is_repeatable:
                self._unrepeatable.add(number)

    def commit(self) -> None:
        self._may_retry &= self._unrepeatable.isdisjoint(self.pending)
        _extend(self._committed, self.pending)
        self.pending = []

    def roll_back(self) -> None:
        self.pending = []

    def state(self, in_doubt: Sequence[int] = (), why: str = "") -> Commits:
        """Summarise what is committed. `why` says what keeps the statements `in_doubt` from being known."""
        sentences = []
        if self._committed:
            sentences.append(f"Already committed: {_describe_spans(self._committed)}.")
        if in_doubt:
            spans: list[list[int]] = []
            _extend(spans, in_doubt)
            sentences.append(f"It is unknown how much of {_describe_spans(spans)} is committed: {why}.")
        may_retry = self._may_retry and not in_doubt
        if not may_retry:
            sentences.append(
                "The step is not retried. A restart runs every statement again, so check the data first."
            )
        return Commits(" ".join(sentences), may_retry)


def _extend(spans: list[list[int]], numbers: Sequence[int]) -> None:
    """Add rising numbers to spans, each of which is [first, last]."""
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])


def _describe_spans(spans: Sequence[Sequence[int]]) -> str:
    def written(span: Sequence[int]) -> str:
        return str(span[0]) if span[0] == span[1] else f"{span[0]} to {span[1]}"

    if len(spans) > 8:
        return f"statements {', '.join(map(written, spans[:7]))} and more, up to {spans[-1][1]}"
    is_one = spans[0][0] == spans[-1][1]
    return f"statement{'' if is_one else 's'} {', '.join(map(written, spans))}"

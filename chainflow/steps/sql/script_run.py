"""Run a `sql` step's statements on its session, and keep track of what they have committed."""

import copy
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from sqlalchemy import TextClause
from sqlalchemy.exc import StatementError

from chainflow.definitions.sql import parser
from chainflow.definitions.sql.lexer import SQLITE
from chainflow.protocols.errors import StepFailed, TextError
from chainflow.protocols.states import SIGNALLED
from chainflow.steps.sql.effects import CommitLog, Effects, effects_of
from chainflow.steps.sql.sessions import ScriptSession, SqliteScriptSession
from chainflow.steps.supervision import Commits, supervision
from chainflow.steps.values import cut_to_fit, plain_row, storable

# Other pragmas are settings of the connection, which need no transaction.
_PRAGMAS_IN_A_TRANSACTION = {"USER_VERSION", "APPLICATION_ID", "DEFER_FOREIGN_KEYS", "INCREMENTAL_VACUUM"}
_PRAGMA_SETTING = re.compile(r"""\b(foreign_keys|journal_mode)\W*?[=(]\s*['"]?(\w+)""", re.IGNORECASE)
_SWITCH = {"on": "1", "true": "1", "yes": "1", "off": "0", "false": "0", "no": "0"}
# PostgreSQL's codes for: not in a transaction block, a procedure's COMMIT within one, an uncommitted enum value.
_NEEDS_NO_TRANSACTION = ("25001", "2D000", "55P04")
_SQLITE_NEEDS_NO_TRANSACTION = re.compile(r"(?:within|inside) a transaction")
_INTERRUPTED = "the step was cut off"
_LOST = "the connection was lost"


class _Stopped(Exception):
    pass


class ScriptRun:
    """This runs a script once, and reports what is committed before each statement that could change it."""

    def __init__(
        self,
        script: str,
        session: ScriptSession,
        transaction: bool,
        bind: Callable[[str], TextClause],
        file: str | None = None,
    ) -> None:
        self._session = session
        self._transaction = transaction
        self._bind = bind
        self._statements = _StatementStream(script, session, file)
        self._is_oracle = session.dialect.name == "oracle"
        self._supervision = supervision.get()
        self._log = CommitLog()
        self._reported = Commits()
        self._activity = ""
        # The statement that is with the server: its number and its effects, and whether it is in no transaction.
        self._current: tuple[int, Effects, bool] | None = None
        # The statement with which the script began the open transaction, if it did.
        self._begun_by: int | None = None
        # A statement in the open transaction may have committed without our seeing it.
        self._is_watching = False

    def run(self) -> Any:
        """Run the script and return its output. Raises StepFailed, but never once all is committed."""
        self._supervision.defer_stop()
        try:
            after_drop = False
            for number, statement in enumerate(self._statements, 1):
                keys = parser.keys(statement.code, self._session.dialect)
                effects = effects_of(keys, self._session.dialect.name, after_drop=after_drop)
                self._run_statement(number, statement, keys, effects)
                after_drop = keys[:1] == ["DROP"] and effects.is_repeatable
            output = self._output()
            self._finish()
        except Exception as error:
            failure = self._failure(error)
            self._report(self._roll_back(error))
            raise failure from None
        summary = "All of its statements are committed, so the step is not retried."
        self._report(Commits(summary, may_retry=False, is_complete=True))
        return output

    def _run_statement(
        self, number: int, statement: parser.Statement, keys: list[str], effects: Effects
    ) -> None:
        session = self._session
        self._activity = f"statement {number}{self._statements.place_of(statement)}"
        self._check_for_stop()
        print(statement.text)
        clause = self._bind(statement.code)
        self._prepare_transaction(statement.code, keys, effects)
        autocommits = session.autocommits
        # In a transaction, PostgreSQL and SQLite let nothing commit but the script's own COMMIT.
        can_commit_inside = session.dialect.name not in ("postgresql", "sqlite")
        if effects.may_commit_inside and can_commit_inside and not autocommits and not self._is_watching:
            session.watch_for_commits()
            self._is_watching = True
        self._send((number, effects, autocommits), lambda: session.run(clause, keys))
        if session.dialect.name == "mysql" and keys[:1] in (["SELECT"], ["DO"]):
            # Its functions, like SLEEP and GET_LOCK, may return early instead of failing when they are cancelled.
            self._check_for_stop()
        self._current = None
        self._log.add(number, effects)
        if effects.rolls_back:
            if self._is_watching and session.has_committed_inside():
                self._log.commit()
            self._log.roll_back()
        if effects.rolls_back or effects.commits or not session.in_transaction:
            self._record_commit()
        if session.in_transaction and (effects.begins or (not self._transaction and not self._begun_by)):
            self._begun_by = number
        session.log_warnings(self._statements.upcoming())

    def _prepare_transaction(self, code: str, keys: Sequence[str], effects: Effects) -> None:
        session = self._session
        if effects.begins:
            # Else the script's ROLLBACK would undo the statements before its BEGIN too.
            if session.in_transaction and not self._begun_by:
                self._commit()
        elif isinstance(session, SqliteScriptSession) and keys[:1] == ["PRAGMA"]:
            if session.in_transaction:
                self._check_pragma_takes_effect(session, code)
            elif self._transaction and not _PRAGMAS_IN_A_TRANSACTION.isdisjoint(keys):
                session.begin()
        elif self._transaction and not session.in_transaction:
            session.begin()

    def _check_pragma_takes_effect(self, session: SqliteScriptSession, code: str) -> None:
        """Fail on a pragma that SQLite would silently ignore within a transaction."""
        setting = _PRAGMA_SETTING.search(parser.without_comments(code, SQLITE))
        if not setting:
            return
        name, value = setting[1].lower(), setting[2].lower()
        if session.pragma(name) == (_SWITCH.get(value, value) if name == "foreign_keys" else value):
            return
        later = (parser.keys(each, SQLITE)[:1] for each in self._statements.upcoming())
        if name == "foreign_keys" and all(key in (["PRAGMA"], ["COMMIT"], ["END"]) for key in later):
            print("-- This has no effect: no statement follows, and the setting ends with the step.")
            return
        raise StepFailed(
            f"SQLite ignores PRAGMA {name} within a transaction. Put it first in the script or after a COMMIT,"
            " or give the step `transaction: false`."
        )

    def _send(self, current: tuple[int, Effects, bool], send: Callable[[], None]) -> None:
        self._current = current
        self._report(self._log.state(self._in_doubt(), _INTERRUPTED))
        _, effects, _ = current
        # Only PostgreSQL says for certain what became of a COMMIT that was cancelled.
        is_commit = effects.commits and not effects.commits_implicitly
        may_cancel = not is_commit or self._session.dialect.name == "postgresql"
        with self._supervision.cancellable() if may_cancel else nullcontext():
            if self._supervision.told_to_stop:
                self._current = None
                raise _Stopped
            send()

    def _in_doubt(self) -> list[int]:
        """Return the statements that may or may not be committed if the server is not heard from again."""
        number, effects, autocommits = self._current or (0, Effects(writes=False), False)
        if not (effects.commits or autocommits or self._is_watching):
            return []
        is_harmless = not effects.writes or (effects.is_repeatable and not effects.may_commit_inside)
        return self._log.pending + ([] if is_harmless else [number])

    def _commit(self) -> None:
        self._send((0, Effects(commits=True, writes=False), False), self._session.commit)
        self._current = None
        self._record_commit()

    def _record_commit(self) -> None:
        self._log.commit()
        self._begun_by, self._is_watching = None, False

    def _output(self) -> Any:
        """Return the output. One that is too large fails the step only while all its work can be undone."""
        row = plain_row(self._session.output)
        self._activity = ""
        try:
            return storable(row, "the output")
        except StepFailed as refusal:
            if not self._log.has_commits and not (self._is_watching and self._session.has_committed_inside()):
                raise
            print(f"-- Its largest columns are left out, since {refusal}")
            return cut_to_fit(row or {})

    def _finish(self) -> None:
        if not self._session.in_transaction:
            return
        if not self._transaction:
            if not self._log.pending:
                return
            raise StepFailed(
                f"the transaction that statement {self._begun_by} began is still open at the end, so it is"
                " rolled back. End it with COMMIT."
            )
        if self._begun_by:
            print(f"-- The transaction that statement {self._begun_by} began is still open. Committing it.")
        self._activity = "the commit"
        self._commit()

    def _check_for_stop(self) -> None:
        if self._supervision.told_to_stop:
            raise _Stopped

    def _report(self, commits: Commits) -> None:
        if commits != self._reported:
            self._supervision.report(commits)
            self._reported = commits

    def _roll_back(self, error: Exception) -> Commits:
        """Undo what can be undone after a failure, and find out what is left."""
        session, log, in_doubt = self._session, self._log, self._in_doubt()
        number, effects, autocommits = self._current or (0, Effects(writes=False), False)
        failed = [number] if effects.writes else []
        try:
            ddl_committed = effects.commits_implicitly and session.failed_ddl_has_committed()
            committed_inside = self._is_watching and session.has_committed_inside()
            is_undone = session.roll_back()
        except Exception:
            return log.state(in_doubt, _LOST)
        if ddl_committed:
            log.commit()
        elif ddl_committed is None:
            return log.state(log.pending, "the server commits before DDL")
        elif committed_inside:
            return log.state(log.pending + failed, "a procedure or a block may have committed")
        elif effects.may_commit_inside and autocommits:
            return log.state(failed, "it can commit a part of its work")
        elif autocommits and not isinstance(error, StatementError):
            return log.state(in_doubt, "the server did not refuse it")
        elif not is_undone:
            return log.state(log.pending + failed, "a table without transactions was changed")
        return log.state()

    def _failure(self, error: Exception) -> StepFailed:
        if self._supervision.told_to_stop:
            return StepFailed(f"{self._activity or 'the step'} was cancelled", SIGNALLED + signal.SIGTERM)
        if isinstance(error, StepFailed):
            return (
                StepFailed(f"{self._activity} failed: {error}")
                if self._activity.startswith("statement")
                else error
            )
        failure = failure_of(self._activity or "reading the output", error, is_oracle=self._is_oracle)
        cause = getattr(error, "orig", error)
        is_refused = getattr(cause, "sqlstate", None) in _NEEDS_NO_TRANSACTION or (
            isinstance(self._session, SqliteScriptSession) and _SQLITE_NEEDS_NO_TRANSACTION.search(str(cause))
        )
        if not is_refused or not self._current or self._current[1].begins or self._current[2]:
            return failure
        if "SET TRANSACTION" in str(cause):
            return failure
        advice = "Give the step `transaction: false`, so that each statement commits by itself."
        if self._begun_by:
            advice = (
                f"Move it out of the transaction that statement {self._begun_by} began, in a step with"
                " `transaction: false`."
            )
        return StepFailed(f"{str(failure).removesuffix('.')}. {advice}")


def failure_of(activity: str, error: BaseException, *, is_oracle: bool) -> StepFailed:
    cause = error.orig if isinstance(error, StatementError) and error.orig else error
    # python-oracledb keeps n of ORA-n in `args[0].code`, which is 0 for an error of its own.
    code = abs(getattr(cause.args[0], "code", 0)) if is_oracle and cause.args else 0
    return StepFailed(f"{activity} failed: {str(cause).strip() or type(cause).__name__}", code or 1)


class _StatementStream:
    """This yields a script's statements, each read by the settings that the session has at its turn."""

    def __init__(self, script: str, session: ScriptSession, file: str | None) -> None:
        self._script, self._file = script, file
        # Where the last statement that was placed has ended.
        self._offset, self._line = 0, 1
        self._session = session
        self._splitter = parser.Splitter(script)
        self._all = None if parser.can_split(session.dialect) else _split_at_once(script, session, file)

    def __iter__(self) -> Iterator[parser.Statement]:
        if self._all is not None:
            return (parser.Statement(each, each) for each in self._all)
        return iter(lambda: self._splitter.take(self._session.dialect), None)

    def place_of(self, statement: parser.Statement) -> str:
        """Say where the next statement begins, like " (sql/post.sql:12)", if the script is a file."""
        if self._file is None:
            return ""
        if (start := self._script.find(statement.text, self._offset)) < 0:
            return f" ({self._file})"
        line = self._line + self._script.count("\n", self._offset, start)
        self._offset, self._line = start + len(statement.text), line + statement.text.count("\n")
        return f" ({self._file}:{line})"

    def upcoming(self) -> Iterator[str]:
        splitter = copy.copy(self._splitter)
        while statement := splitter.take(self._session.dialect):
            yield statement.code


def _split_at_once(script: str, session: ScriptSession, file: str | None) -> list[str]:
    if session.dialect.name != "oracle":
        return parser.statements(script, session.dialect)
    from chainflow.oracle.plsql import sql_steps as oracle

    try:
        return oracle.statements(script)
    except TextError as error:
        line = script.count("\n", 0, error.offset) + 1
        raise StepFailed(f"on line {line} of {file or 'the SQL'}, {error}") from None

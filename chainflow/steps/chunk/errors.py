"""Define a chunk step's errors, and classify any error as transient, skippable or fatal."""

import builtins
from collections.abc import Iterable
from decimal import DecimalException

from sqlalchemy.exc import DBAPIError

from chainflow.connections.file_servers.base import ServerUnreachable
from chainflow.protocols.errors import ChainflowError, StepFailed, suggest
from chainflow.steps.chunk.options import FaultTolerance
from chainflow.steps.python import load_function

# SQLSTATEs: connection lost, too many connections, server going down or up, session timed out.
_CONNECTION_STATES = ("08", "53300", "57P0", "25P03")
# Transaction rolled back, lock not available.
_CONFLICT_STATES = ("40", "55P03")
# MySQL and MariaDB: too many connections, shutdown, killed, cannot connect (twice), gone, lost (twice), timed out.
_MYSQL_CONNECTION_CODES = (1040, 1053, 1927, 2002, 2003, 2006, 2013, 2055, 4031)
# Lock wait timeout, deadlock.
_MYSQL_CONFLICT_CODES = (1205, 1213)
_RAISED_BY_A_TRIGGER = "P0001"
_ENVIRONMENT_ERRORS = (OSError, MemoryError, ImportError, NameError, SyntaxError, NotImplementedError)
# Every database driver has its own classes of these names.
_DRIVER_ERRORS = ("DatabaseError", "DataError", "IntegrityError", "OperationalError", "ProgrammingError")
_MAX_REASON = 1000


class CannotResume(StepFailed):
    """The checkpoint no longer fits. The message says how to make it fit; `run_step` adds how to start over."""


class BadItem(ValueError):
    """An item fails one of chainflow's own checks."""


class TransactionLost(Exception):
    """An error has undone the whole transaction, as a deadlock does in MySQL. Only the whole chunk can be retried."""


class AmbiguousValue(Exception):
    """A value can be read in two ways. It is never skipped, because the whole file's format is in doubt."""


class ErrorClassifier:
    """Decides which errors are retried and which are skipped, from `retry_on`, `skip_on` and the defaults."""

    def __init__(self, tolerance: FaultTolerance) -> None:
        self._skip_on = None if tolerance.skip_on is None else _ErrorClasses(tolerance.skip_on, "skip_on")
        self._retry_on = _ErrorClasses(tolerance.retry_on, "retry_on")

    def is_transient(self, error: Exception) -> bool:
        if isinstance(error, StepFailed | AmbiguousValue):
            return False
        if error in self._retry_on or isinstance(error, ConnectionError | TimeoutError | TransactionLost):
            return True
        if is_connection_failure(error):
            return True
        error = _unwrapped(error)
        if code := getattr(error, "sqlite_errorname", None):
            return bool(code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
        state = getattr(error, "sqlstate", None) or ""
        return mysql_code(error) in _MYSQL_CONFLICT_CODES or state.startswith(_CONFLICT_STATES)

    def is_skippable(self, error: Exception) -> bool:
        if isinstance(error, StepFailed | AmbiguousValue | TransactionLost) or is_connection_failure(error):
            return False
        return _is_item_error(error) if self._skip_on is None else error in self._skip_on

    def is_caused_by_item(self, error: Exception) -> bool:
        """Tell whether a write that raised this error is worth splitting, if only to name the bad line."""
        return self.is_skippable(error) or _is_item_error(error)


def is_connection_failure(error: Exception) -> bool:
    """Tell whether a connection to a database or a file server was lost, or could not be made."""
    if isinstance(error, ServerUnreachable):
        return True
    if isinstance(error, DBAPIError) and error.connection_invalidated:
        return True
    error = _unwrapped(error)
    if (code := mysql_code(error)) is not None:
        # PyMySQL answers the use of a closed connection with the code 0.
        return code in _MYSQL_CONNECTION_CODES or (code == 0 and "InterfaceError" in _class_names(error))
    if state := getattr(error, "sqlstate", None):
        return bool(state.startswith(_CONNECTION_STATES))
    return hasattr(error, "sqlstate") and "OperationalError" in _class_names(error)


def describe_error(error: Exception) -> str:
    """Return the error as one line, for a log or a reject."""
    error = _unwrapped(error)
    code = mysql_code(error)
    message = f"{error.args[-1]} (error {code})" if code else str(error)
    text = " ".join(message.split())[:_MAX_REASON]
    is_ours = isinstance(error, BadItem | AmbiguousValue | StepFailed | TransactionLost | ServerUnreachable)
    if is_ours or is_database_error(error):
        return text
    if isinstance(error, DecimalException):
        text = "a value is not a number, or the arithmetic has no result"
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def error_class_name(error: Exception) -> str:
    """Return the name of the error's class as `skip_on` takes it."""
    kind = ValueError if isinstance(error, BadItem) else type(_unwrapped(error))
    if is_database_error(error):
        bases = (base.__name__ for base in kind.__mro__)
        return next((name for name in bases if name in _DRIVER_ERRORS), "DatabaseError")
    return f"{kind.__module__}:{kind.__qualname__}".removeprefix("builtins:")


def is_database_error(error: Exception) -> bool:
    return not _class_names(error).isdisjoint(("DatabaseError", "InterfaceError"))


def _is_item_error(error: Exception) -> bool:
    if is_database_error(error := _unwrapped(error)):
        is_refusal = getattr(error, "sqlstate", None) == _RAISED_BY_A_TRIGGER
        return is_refusal or not _class_names(error).isdisjoint(("IntegrityError", "DataError"))
    return not isinstance(error, (StepFailed, ChainflowError, TransactionLost, *_ENVIRONMENT_ERRORS))


def mysql_code(error: Exception) -> int | None:
    code = error.args[0] if error.args and "MySQLError" in _class_names(error) else None
    return code if isinstance(code, int) else None


def _unwrapped(error: Exception) -> Exception:
    return error.orig if isinstance(error, DBAPIError) and isinstance(error.orig, Exception) else error


def _class_names(error: Exception) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


class _ErrorClasses:
    """A set of error classes: built-in and database ones by their bare names, others as module:Class."""

    def __init__(self, names: Iterable[str], key: str) -> None:
        self._of_drivers = {name for name in names if name in _DRIVER_ERRORS}
        self._classes = tuple(_error_class(name, key) for name in names if name not in _DRIVER_ERRORS)

    def __contains__(self, error: Exception) -> bool:
        is_named = not self._of_drivers.isdisjoint(_class_names(error))
        return is_named or isinstance(error, self._classes) or isinstance(_unwrapped(error), self._classes)


def _error_class(name: str, key: str) -> type[Exception]:
    reference = name if ":" in name else ":".join(name.rsplit(".", 1))
    found = load_function(reference) if ":" in reference else getattr(builtins, name, None)
    if isinstance(found, type) and issubclass(found, Exception):
        return found
    built_in = [known for known in dir(builtins) if known.endswith("Error")]
    near = suggest(name, [*built_in, *_DRIVER_ERRORS], "")
    advice = f"{near} " if near.endswith("?") else ""
    raise StepFailed(
        f"'{key}' names '{name}', which is no error class. {advice}Write your own as module:Class."
    )

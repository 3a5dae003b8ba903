"""What an error means: it may pass, it is one item's fault, or it ends the step."""

import builtins
from collections.abc import Iterable
from decimal import DecimalException

from sqlalchemy.exc import DBAPIError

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
    """The checkpoint no longer fits. The message says why, and how to make it fit; the other way is added."""


class BadItem(ValueError):
    """An item that chainflow itself finds fault with."""


class AmbiguousValue(Exception):
    """Never skipped: it is the file's notation that is in doubt, not this one item."""


class ErrorClassifier:
    def __init__(self, tolerance: FaultTolerance) -> None:
        self._skip_on = None if tolerance.skip_on is None else _ErrorClasses(tolerance.skip_on, "skip_on")
        self._retry_on = _ErrorClasses(tolerance.retry_on, "retry_on")

    def is_transient(self, error: Exception) -> bool:
        if isinstance(error, StepFailed | AmbiguousValue):
            return False
        if error in self._retry_on or isinstance(error, ConnectionError | TimeoutError):
            return True
        if is_connection_failure(error):
            return True
        error = _unwrapped(error)
        if code := getattr(error, "sqlite_errorname", None):
            return bool(code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
        state = getattr(error, "sqlstate", None) or ""
        return _mysql_code(error) in _MYSQL_CONFLICT_CODES or state.startswith(_CONFLICT_STATES)

    def is_skippable(self, error: Exception) -> bool:
        if isinstance(error, StepFailed | AmbiguousValue) or is_connection_failure(error):
            return False
        return _is_item_error(error) if self._skip_on is None else error in self._skip_on

    def is_caused_by_item(self, error: Exception) -> bool:
        """Whether a write that failed so is worth narrowing, if only to name the line."""
        return self.is_skippable(error) or _is_item_error(error)


def is_connection_failure(error: Exception) -> bool:
    """Tell whether a database connection was lost, or could not be made."""
    if isinstance(error, DBAPIError) and error.connection_invalidated:
        return True
    error = _unwrapped(error)
    if (code := _mysql_code(error)) is not None:
        # PyMySQL answers the use of a closed connection with the code 0.
        return code in _MYSQL_CONNECTION_CODES or (code == 0 and "InterfaceError" in _class_names(error))
    if state := getattr(error, "sqlstate", None):
        return bool(state.startswith(_CONNECTION_STATES))
    return hasattr(error, "sqlstate") and "OperationalError" in _class_names(error)


def describe_error(error: Exception) -> str:
    error = _unwrapped(error)
    text = " ".join(str(error).split())[:_MAX_REASON]
    if isinstance(error, BadItem | AmbiguousValue | StepFailed) or is_database_error(error):
        return text
    if isinstance(error, DecimalException):
        text = "a value is not a number, or the arithmetic has no result"
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def error_class_name(error: Exception) -> str:
    """As `skip_on` takes it."""
    kind = ValueError if isinstance(error, BadItem) else type(_unwrapped(error))
    if is_database_error(error):
        return next(
            (base.__name__ for base in kind.__mro__ if base.__name__ in _DRIVER_ERRORS), "DatabaseError"
        )
    return f"{kind.__module__}:{kind.__qualname__}".removeprefix("builtins:")


def is_database_error(error: Exception) -> bool:
    return not _class_names(error).isdisjoint(("DatabaseError", "InterfaceError"))


def _is_item_error(error: Exception) -> bool:
    if is_database_error(error := _unwrapped(error)):
        is_refusal = getattr(error, "sqlstate", None) == _RAISED_BY_A_TRIGGER
        return is_refusal or not _class_names(error).isdisjoint(("IntegrityError", "DataError"))
    return not isinstance(error, (StepFailed, ChainflowError, *_ENVIRONMENT_ERRORS))


def _mysql_code(error: Exception) -> int | None:
    code = error.args[0] if error.args and "MySQLError" in _class_names(error) else None
    return code if isinstance(code, int) else None


def _unwrapped(error: Exception) -> Exception:
    return error.orig if isinstance(error, DBAPIError) and isinstance(error.orig, Exception) else error


def _class_names(error: Exception) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


class _ErrorClasses:
    """Built-in errors and those of database drivers by their bare names, and any other as module:Class."""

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
    near = suggest(
        name, [*(known for known in dir(builtins) if known.endswith("Error")), *_DRIVER_ERRORS], ""
    )
    advice = f"{near} " if near.endswith("?") else ""
    raise StepFailed(
        f"'{key}' names '{name}', which is no error class. {advice}Write your own as module:Class."
    )

"""Tell the semicolons that end a statement from those in the body of a trigger or a routine.

Each tracker is given the keys of one statement's tokens in order, leaving out what stands within parentheses.
BEGIN and END are not reserved everywhere, so they count only where a body can begin or end.
"""

_COMPOUND = frozenset({"BEGIN", "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR"})
_SIMPLE = frozenset(
    {"SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "SET", "RETURN", "CALL", "DO", "WITH", "SIGNAL"}
    | {"RESIGNAL", "CREATE", "ALTER", "DROP", "TRUNCATE", "RENAME", "SHOW", "GET", "EXECUTE", "PREPARE"}
)
# For each kind of stored program, the last token that is sure to come before its body.
_END_OF_HEADER = {"PROCEDURE": ")", "FUNCTION": ")", "TRIGGER": "ROW", "EVENT": "DO"}
_NOT_PROGRAMS = frozenset({"TABLE", "VIEW", "INDEX", "DATABASE", "SCHEMA", "SEQUENCE"})
_CASE_EXPRESSION = "CASE expression"


class BlockTracker:
    """A tracker is fed one statement's tokens, and knows whether a block is open."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._previous = ""
        self._open: list[str] = []

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def feed(self, key: str) -> None:
        if len(self._first) < 6:
            self._first.append(key)
        if self._previous not in (".", "@"):
            self._follow(key)
        self._previous = key

    def _follow(self, key: str) -> None:
        raise NotImplementedError


class PostgresBlockTracker(BlockTracker):
    """This tracks the BEGIN ATOMIC body of a function or a procedure."""

    def _follow(self, key: str) -> None:
        if (self._previous, key) == ("BEGIN", "ATOMIC") and {"FUNCTION", "PROCEDURE"} & {*self._first}:
            self._open = [key]
        elif key == "END" and self._previous in (";", "ATOMIC"):
            self._open = []


class SqliteBlockTracker(BlockTracker):
    """This tracks the body of a trigger."""

    def _follow(self, key: str) -> None:
        if key == "BEGIN" and "CREATE" in self._first and "TRIGGER" in self._first[:5]:
            self._open = [key]
        elif key == "END" and self._previous == ";":
            self._open = []


class MysqlBlockTracker(BlockTracker):
    """This tracks the nested compound statements of a stored program."""

    def __init__(self) -> None:
        super().__init__()
        self._at_statement = True
        self._may_be_program = False
        self._end_of_header: str | None = None
        # After a program's header or a handler's conditions, the first word that begins a statement is its body.
        self._awaits_body = False

    def _follow(self, key: str) -> None:
        at_statement, self._at_statement = self._at_statement, False
        inner = self._open[-1] if self._open else None
        if len(self._first) == 1:
            self._may_be_program = key in ("CREATE", "ALTER")
        if key == ";":
            self._at_statement, self._awaits_body = True, False
        elif self._may_be_program:
            self._end_of_header = _END_OF_HEADER.get(key)
            self._may_be_program = not self._end_of_header and key not in _NOT_PROGRAMS
        elif self._end_of_header:
            if key == self._end_of_header:
                self._end_of_header, self._awaits_body = None, True
        elif self._first == ["BEGIN"]:
            pass  # It begins a transaction, unless NOT ATOMIC follows.
        elif key == "ATOMIC" and self._previous == "NOT":
            self._open, self._at_statement = self._open or ["BEGIN"], True
        elif key in _COMPOUND and (at_statement or self._awaits_body):
            self._open.append(key)
            self._at_statement, self._awaits_body = key in ("BEGIN", "LOOP", "REPEAT"), False
        elif self._awaits_body:
            self._awaits_body = key not in _SIMPLE or self._previous in ("CHARACTER", "CHAR", "RETURNS")
        elif inner:
            self._follow_in_block(key, inner, at_statement)
        elif key == ":":
            self._at_statement = len(self._first) == 2

    def _follow_in_block(self, key: str, inner: str, at_statement: bool) -> None:
        if key == "END" and (at_statement or inner == _CASE_EXPRESSION):
            self._open.pop()
        elif key == "UNTIL" and at_statement and inner == "REPEAT":
            self._open[-1] = key
        elif key == "REPEAT" and self._previous == "END" and inner == "UNTIL":
            self._open.pop()
        elif key == "CASE" and self._previous != "END":
            self._open.append(_CASE_EXPRESSION)
        elif key == "FOR" and self._previous == "HANDLER":
            self._awaits_body = True
        else:
            self._at_statement = (
                key == ":"
                or (key in ("THEN", "ELSE") and inner in ("IF", "CASE"))
                or (key == "DO" and inner in ("WHILE", "FOR") and not at_statement)
            )

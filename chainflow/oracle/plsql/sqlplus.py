"""Read the top level of a script as SQL*Plus does: its own commands, SQL statements and PL/SQL."""

import re
from dataclasses import dataclass, field

from chainflow.oracle.plsql.parser import Parser
from chainflow.oracle.plsql.source import ScriptSource, SourceSpan, Text, TextPiece, Unknown
from chainflow.oracle.plsql.syntax import SCHEDULER, DynamicSql, PlsqlLiteral, Unit
from chainflow.oracle.plsql.tokens import EOF, SLASH, PlsqlToken, Scanner
from chainflow.protocols.errors import Problem, TextError

_SQL = frozenset(
    {"ALTER", "ANALYZE", "AUDIT", "COMMENT", "COMMIT", "CREATE", "DELETE", "DROP", "EXPLAIN", "FLASHBACK"}
    | {"GRANT", "INSERT", "LOCK", "MERGE", "NOAUDIT", "PURGE", "RENAME", "REVOKE", "ROLLBACK", "SAVEPOINT"}
    | {"SELECT", "TRUNCATE", "UPDATE", "WITH"}
)
_PLSQL = frozenset({"BEGIN", "DECLARE", "<<", "IF", "FOR", "WHILE", "LOOP", "SYS", SCHEDULER})
_EXECUTE = frozenset({"EXEC", "EXECU", "EXECUT", "EXECUTE"})
_STORED = ("PACKAGE", "PROCEDURE", "FUNCTION", "TRIGGER")

# The rest of a statement that has nothing in it to look out for. Big scripts are mostly these.
_PLAIN_SQL = re.compile(
    r"""(?:(?!DBMS_|BEGIN|DECLARE|EXEC|CALL|n?q')\w++|'[^']*+'|[^\w'";/-]++|-(?!-)|/(?=[ ]*+\w))*+;""",
    re.IGNORECASE,
)
_FIRST = re.compile(r"\w+|<<|/\*|.", re.DOTALL)
_COMMAND = re.compile(r"(?:[^\n]*(?<!-)-[^\S\n]*+\n)*+[^\n]*")
_REMARK = re.compile(r"(?:REM(?:A(?:RK?)?)?|PRO(?:M(?:PT?)?)?)\b[^\n]*", re.IGNORECASE)
_CONTINUATION = re.compile(r"(?<!-)-[^\S\n]*+\n")
_END_OF_COMMAND = re.compile(r"[^\S\n]*+(?:--[^\n]*+)?\n(?!\s*+\()")
_DEFINE = re.compile(r"""DEF(?:I(?:NE?)?)?\s+(\w+)\s*=\s*(?:'([^']*)'|"([^"]*)"|([^\s;]+))""", re.IGNORECASE)
_UNDEFINE = re.compile(r"(?:UNDEF\w*|ACC\w*|COL\w*\s.*\sNEW_V\w*)\s+(\w+)", re.IGNORECASE)
_SWITCH = re.compile(r"SET\s(?:.*\s)?(?:DEF(?:I(?:NE?)?)?|SCAN)\s+(ON|OFF)\b", re.IGNORECASE)
_CONNECT = re.compile(r'CONN(?:E(?:CT?)?)?\s+[^\s/]+/("[^"]*"|[^\s@;]+)', re.IGNORECASE)
_NEW_SESSION = re.compile(r"CONN(?:E(?:CT?)?)?(?=\s)", re.IGNORECASE)
_INCLUDE = re.compile(r"(?:@@?|START\s)\s*\S+", re.IGNORECASE)
_LOST_CALL = re.compile(r"""^[^'"!$]*?\b(DBMS_SCHEDULER\.\w+_CHAIN\w*)\s*\(""", re.IGNORECASE)
_VARIABLE = re.compile(r"(&&?\w+\.?)")
_NOT_PLSQL = re.compile(r"(?:AND\s+\w+\s+)?(?:NOFORCE\s+)?JAVA\b|(?:\S+\s+){2,3}WRAPPED\b", re.IGNORECASE)
_LONE_SLASH = re.compile(r"^[^\S\n]*+/[^\S\n]*+$|\Z", re.MULTILINE)
_TRANSCRIPT = re.compile(r"^SQL>.*(?:\n *+\d++\*?(?: .*)?$)*", re.MULTILINE)
_PROMPTS = re.compile(r"^(?:SQL>| *\d+\*?)", re.MULTILINE)


@dataclass
class Script:
    """The top-level statements of one file, and what else was found in reading it."""

    source: ScriptSource
    units: list[Unit] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # The `@file` commands.
    includes: list[SourceSpan] = field(default_factory=list)
    passwords: set[str] = field(default_factory=set)


def read_script(source: ScriptSource) -> Script:
    reader = _ScriptReader(source)
    try:
        reader.read()
    except TextError as error:
        reader.script.problems.append(SourceSpan(source, error.offset, error.width).problem(str(error)))
    return reader.script


def _blanked(found: re.Match[str]) -> str:
    return " " * len(found[0])


class _ScriptReader:
    def __init__(self, source: ScriptSource) -> None:
        self.script = Script(source)
        self._text = _TRANSCRIPT.sub(lambda typed: _PROMPTS.sub(_blanked, typed[0]), source.text)
        self._scanner = Scanner(self._text)
        self._parser = self._parser_of(self._scanner)
        self._substitutes = True
        self._defined: dict[str, TextPiece] = {}

    def read(self) -> None:
        while first := _FIRST.match(self._text, self._scanner.skip_blanks()):
            word = first[0].upper()
            if word in _PLSQL or word == "/*":
                self.script.units += self._parser.statement()
            elif word in _EXECUTE or word == "CALL":
                self._execute(first.end())
            elif word == "CREATE":
                self._create()
            elif word == "ALTER":
                self._alter()
            elif word in _SQL and (plain := _PLAIN_SQL.match(self._text, first.end())):
                self._scanner.move_to(plain.end())
            elif word in _SQL:
                self._sql()
            elif word in (";", "/", "\ufeff"):
                self._scanner.move_to(first.end())
            else:
                self._command(first.start())

    def _execute(self, start: int) -> None:
        """Read an EXEC command. It ends with its line, unless a hyphen or an open parenthesis continues it."""
        self._scanner.move_to(start)
        depth = 0
        while (key := self._scanner.peek().key) not in (SLASH, EOF) and not (depth and key in _EXECUTE):
            self._scanner.take()
            depth = 0 if key == ";" else depth + (key == "(") - (key == ")")
            if depth <= 0 and key != "-" and _END_OF_COMMAND.match(self._text, self._scanner.offset):
                break
        scanner = Scanner(_CONTINUATION.sub(_blanked, self._text[start : self._scanner.offset]), start)
        parser = self._parser_of(scanner)
        while scanner.peek().key not in (SLASH, EOF):
            scanner.accept("CALL", *_EXECUTE)
            self.script.units += parser.statement()

    def _create(self) -> None:
        while self._scanner.accept("CREATE", "OR", "REPLACE", "EDITIONABLE", "NONEDITIONABLE"):
            pass
        if _NOT_PLSQL.match(self._text, start := self._scanner.skip_blanks(), start + 300):
            end = _LONE_SLASH.search(self._text, start)
            assert end
            self._scanner.move_to(end.end())
        elif (kind := self._scanner.peek().key) == "TYPE":
            self.script.units += filter(None, [self._parser.collection_type(self._sql())])
        elif kind not in _STORED:
            self._sql()
        elif unit := self._parser.package() if kind == "PACKAGE" else self._parser.routine():
            self.script.units.append(unit)

    def _alter(self) -> None:
        tokens = self._sql()
        if [token.key for token in tokens[1:2]] == ["SESSION"]:
            source = self.script.source
            written = (
                TextPiece(each.text, SourceSpan(source, each.start, len(each.text))) for each in tokens
            )
            pieces = [part for word in written for part in (*self._substitute(word), word._replace(text=" "))]
            self._add_session_statement(Text(tuple(pieces)))

    def _add_session_statement(self, code: Text) -> None:
        self.script.units.append(DynamicSql(code.span, PlsqlLiteral(code.span, code)))

    def _sql(self) -> list[PlsqlToken]:
        """Read a SQL statement. If its semicolon was forgotten, it ends where PL/SQL begins."""
        tokens: list[PlsqlToken] = [self._scanner.take()]
        while (token := self._scanner.peek()).key not in (";", SLASH, EOF):
            if token.key in ("BEGIN", "DECLARE", "EXEC", "CALL") and self._scanner.begins_line(token.start):
                break
            tokens.append(self._scanner.take())
        self._parser.check_skipped(tokens)
        return tokens

    def _command(self, start: int) -> None:
        """Read a SQL*Plus command or an unrecognized line. Neither is tokenized, since it may hold a lone quote."""
        remark = _REMARK.match(self._text, start)
        found = remark or _COMMAND.match(self._text, start)
        assert found
        self._scanner.move_to(found.end())
        line = found[0][:1000]
        if declare_connection := _NEW_SESSION.match(line):
            span = self._span(start, declare_connection, 0)
            self._add_session_statement(Text.at("ALTER SESSION SET TIME_ZONE = LOCAL", span))
        if defined := _DEFINE.match(line):
            group = defined.lastindex or 0
            self._defined[defined[1].upper()] = TextPiece(defined[group], self._span(start, defined, group))
        elif forgotten := _UNDEFINE.match(line):
            self._defined.pop(forgotten[1].upper(), None)
        elif switch := _SWITCH.match(line):
            self._substitutes = switch[1].upper() == "ON"
        elif login := _CONNECT.match(line):
            self.script.passwords.add(login[1].strip('"'))
        elif included := _INCLUDE.match(line):
            self.script.includes.append(self._span(start, included, 0))
        elif not remark and (lost := _LOST_CALL.match(line)):
            message = f"this call would not be made, since its line begins with '{line.split()[0][:40]}'."
            self.script.problems.append(self._span(start, lost, 1).problem(f"{message} Begin it with EXEC."))

    def _substitute(self, piece: TextPiece) -> list[TextPiece]:
        if not self._substitutes or "&" not in piece.text:
            return [piece]
        pieces, offset = [], piece.span.offset
        for index, part in enumerate(_VARIABLE.split(piece.text)):
            span = SourceSpan(piece.span.source, offset, len(part))
            offset += len(part)
            value = self._defined.get(part.strip("&.").upper()) if index % 2 else TextPiece(part, span)
            if value is None or _VARIABLE.search(value.text):
                reason = f"SQL*Plus gets {part} only when the script runs"
                value = TextPiece(part, span, Unknown(span, reason))
            pieces.append(value)
        return pieces

    def _parser_of(self, scanner: Scanner) -> Parser:
        return Parser(scanner, self.script.source, self._substitute, self.script.problems)

    def _span(self, start: int, found: re.Match[str], group: int) -> SourceSpan:
        return SourceSpan(self.script.source, start + found.start(group), len(found[group]))

"""Parse the structure of PL/SQL. Code that has nothing to do with the Scheduler is never an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from chainflow.oracle.plsql import syntax
from chainflow.oracle.plsql.expressions import (
    Substitute,
    dotted_name,
    read_expression,
    read_loop_source,
    span_of_tokens,
)
from chainflow.oracle.plsql.source import ScriptSource, SourceSpan
from chainflow.oracle.plsql.syntax import SCHEDULER, Block, Body, Expression, Routine, Statement, Variable
from chainflow.oracle.plsql.tokens import (
    EOF,
    SLASH,
    STRING,
    WORD,
    PlsqlToken,
    Scanner,
    closing_index,
    split_at,
)
from chainflow.protocols.errors import Problem, TextError

MAX_NESTING = 50
_ENDS_UNIT = (SLASH, EOF)
_ENDS_STATEMENT = (";", *_ENDS_UNIT)
_ENDS_BODY = ("END", "EXCEPTION", "ELSIF", "ELSE", "WHEN", *_ENDS_UNIT)
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"


class Parser:
    """A recursive-descent parser. Each method reads one construct from the scanner, and may raise TextError."""

    def __init__(
        self, scanner: Scanner, source: ScriptSource, substitute: Substitute, problems: list[Problem]
    ) -> None:
        self._scanner = scanner
        self._source = source
        self._substitute = substitute
        self._problems = problems
        self._depth = 0

    def statement(self) -> list[Statement]:
        match self._scanner.peek().key:
            case "<<":
                self._until(">>")
                self._scanner.accept(">>", ";")
                return []
            case "DECLARE" | "BEGIN":
                return [self.block()]
            case "IF" | "CASE":
                return [self._conditional()]
            case "FOR" | "WHILE" | "LOOP":
                return [self._loop()]
        tokens = self._until()
        self._scanner.accept(";")
        return self.simple(tokens) if tokens else []

    def block(self) -> Block:
        """Parse a block from its DECLARE, its BEGIN or its first declaration."""
        with self._nested() as opening:
            self._scanner.accept("DECLARE")
            declarations = tuple(self._declarations())
            body = self._body() if self._scanner.accept("BEGIN") else Body()
            handlers = []
            self._scanner.accept("EXCEPTION")
            while word := self._scanner.accept("WHEN"):
                self._header("THEN")
                handlers.append((self._span([word]), self._body()))
            block = Block(declarations, body, tuple(handlers))
            self._close(opening, block)
            return block

    def routine(self) -> Routine | None:
        """Parse a procedure, a function or a trigger. Return None for a declaration without a body."""
        kind = self._scanner.take().key
        header = self._until("DECLARE", "BEGIN") if kind == "TRIGGER" else self._until("IS", "AS")
        self._scanner.accept("IS", "AS")
        parts, index = dotted_name(header)
        if self._scanner.peek().key in (";", "LANGUAGE", "EXTERNAL") or not parts:
            self._header(";")
            return None
        listed = header[index + 1 : closing_index(header, index)] if kind != "TRIGGER" else []
        parameters = tuple(self._variable(tokens) for tokens in split_at(",", listed) if tokens)
        return Routine(self._span(header[:index]), parts[-1], parameters, self.block(), kind == "PROCEDURE")

    def package(self) -> syntax.Package:
        self._scanner.take()
        self._scanner.accept("BODY")
        parts, _ = dotted_name(self._header("IS", "AS"))
        return syntax.Package(parts[-1] if parts else "", self.block())

    def simple(self, tokens: list[PlsqlToken]) -> list[Statement]:
        """Parse a statement that contains no other, given without its semicolon."""
        parts, index = dotted_name(tokens)
        following = tokens[index].key if index < len(tokens) else None
        if tokens[0].key in ("RETURN", "EXIT", "CONTINUE", "GOTO"):
            return [syntax.Jump(self._span(tokens), tokens[0].key)]
        if following == ":=" and tokens[index + 1 :]:
            return [syntax.Assignment(parts, self._expression(tokens[index + 1 :]))]
        end = closing_index(tokens, index) + 1 if following == "(" else index
        call = syntax.Invocation(self._span(tokens[: index or 1]), parts, ())
        is_indexed = parts and following == "(" and not call.is_to_scheduler
        if is_indexed and tokens[end:] and tokens[end].key in (":=", ".", "("):
            self.check_skipped(tokens)
            return [self._element_assignment(parts, tokens, index, end)]
        if parts and end == len(tokens):
            inside = split_at(",", tokens[index + 1 : -1]) if end > index + 2 else []
            if parts[1:] and parts[-1] in ("EXTEND", "DELETE", "TRIM") and not call.is_to_scheduler:
                return self._collection_change(call, [each for each in inside if each])
            if not call.is_to_scheduler or self._is_well_formed(call, inside):
                return [syntax.Invocation(call.span, parts, tuple(map(self._argument, filter(None, inside))))]
        elif call.is_to_scheduler and end > len(tokens):
            self._report(tokens[index], "this parenthesis is never closed. Look for a missing ) or quote.")
        elif call.is_to_scheduler:
            self._report(tokens[end], f"expected ';' after the call, but found '{tokens[end].text[:40]}'.")
        else:
            self.check_skipped(tokens)
            return list(self._effects(tokens))
        return []

    def collection_type(self, tokens: list[PlsqlToken]) -> Variable | None:
        """Read a declaration from the word TYPE on. Types other than collections give None."""
        parts, index = dotted_name(tokens, 1)
        keys = [token.key for token in tokens[index:] if token.key != "FORCE"]
        if not parts or keys[1:2] not in (["TABLE"], ["VARRAY"], ["VARYING"]):
            return None
        span = self._span(tokens[1:index])
        return Variable(span, parts[-1], syntax.PlsqlLiteral(span, syntax.CollectionType()), constant=True)

    def _element_assignment(
        self, name: tuple[str, ...], tokens: list[PlsqlToken], opening: int, end: int
    ) -> Statement:
        """Read `list(i) := value`. Any other change within an element makes the whole list unknown."""
        span, index, value = self._span(tokens[:end]), tokens[opening + 1 : end - 1], tokens[end + 1 :]
        if tokens[end].key != ":=" or not index or not value:
            return syntax.Assignment(name, syntax.Opaque(span))
        operands = (syntax.Reference(span, name), self._expression(index), self._expression(value))
        return syntax.Assignment(name, syntax.Operation(span, "SET ELEMENT", operands))

    def _collection_change(
        self, call: syntax.Invocation, arguments: list[list[PlsqlToken]]
    ) -> list[Statement]:
        """Read `list.EXTEND`, `.DELETE` or `.TRIM`. The last two could also be procedures of a package."""
        owner = syntax.Reference(call.span, call.parts[:-1])
        if call.parts[-1] == "EXTEND":
            operands = (owner, *map(self._expression, arguments))
            extended = syntax.Operation(call.span, "EXTEND COLLECTION", operands)
            return [syntax.Assignment(owner.parts, extended)]
        return [
            syntax.Assignment(owner.parts, syntax.Opaque(call.span)),
            syntax.Invocation(call.span, call.parts, tuple(map(self._argument, arguments))),
        ]

    def check_skipped(self, tokens: list[PlsqlToken]) -> None:
        """Report a call that defines a chain among tokens that are skipped, so that it is not lost silently."""
        for first, dot, name in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if first.key == "\ufffd" and dot.key == SCHEDULER:
                self._report(first, "this character is not UTF-8, and hides the call after it. Remove it.")
            elif first.key == SCHEDULER and dot.key == "." and "_CHAIN" in name.key:
                message = "this call stands inside another statement. Look for a missing ';' before it."
                self._problems.append(self._span([first, name]).problem(message))

    def _effects(self, tokens: list[PlsqlToken]) -> Iterator[Statement]:
        """Yield the assignments that a SQL statement makes, and the dynamic code that it may run."""
        if [token.key for token in tokens[:2]] == ["EXECUTE", "IMMEDIATE"]:
            code = list(takewhile(lambda token: token.key not in ("INTO", "USING", "BULK"), tokens[2:]))
            if code:
                yield syntax.DynamicSql(self._span(tokens[:2]), self._expression(code))
        for before, token, index in zip(tokens, tokens[1:], range(2, len(tokens)), strict=False):
            if token.key in ("INTO", "OUT") and before.key not in ("INSERT", "MERGE"):
                while (found := dotted_name(tokens, index))[0]:
                    target, end = found
                    yield syntax.Assignment(target, syntax.Opaque(self._span(tokens[index:end])))
                    index = end + 1 if end < len(tokens) and tokens[end].key == "," else len(tokens)

    def _is_well_formed(self, call: syntax.Invocation, arguments: list[list[PlsqlToken]]) -> bool:
        known = len(self._problems)
        for tokens in arguments:
            if not tokens or tokens[-1].key == "=>":
                self._problems.append(call.span.problem("an argument is missing. Look for a stray comma."))
            elif curly := next((token for token in tokens if token.key in _CURLY_QUOTES), None):
                self._report(curly, "this is a typographic quote, as pasted text often has. Retype it as '.")
            elif len(named := split_at("=>", tokens)) > 2 or (len(named) == 2 and len(named[0]) != 1):
                self._report(tokens[0], "expected one 'name => value' here. Look for a missing comma.")
            elif [token.kind for token in named[-1][:2]] in ([STRING, STRING], [STRING, WORD]):
                message = "expected ',' or '||' after the string. Inside a string, write a quote twice."
                self._report(named[-1][1], message)
        return len(self._problems) == known

    def _argument(self, tokens: list[PlsqlToken]) -> syntax.Argument:
        if len(tokens) > 2 and tokens[1].key == "=>":
            return syntax.Argument(self._span(tokens[:1]), tokens[0].name, self._expression(tokens[2:]))
        return syntax.Argument(self._span(tokens), None, self._expression(tokens))

    def _declarations(self) -> Iterator[Variable | Routine]:
        while (key := self._scanner.peek().key) not in ("BEGIN", "END", *_ENDS_UNIT):
            if key in ("PROCEDURE", "FUNCTION"):
                yield from filter(None, [self.routine()])
            elif key == "TYPE":
                yield from filter(None, [self.collection_type(self._header(";"))])
            elif (tokens := self._header(";")) and key not in ("CURSOR", "SUBTYPE", "PRAGMA"):
                yield self._variable(tokens)

    def _variable(self, tokens: list[PlsqlToken]) -> Variable:
        keys = [token.key for token in tokens]
        given = next((index + 1 for index, key in enumerate(keys) if key in (":=", "DEFAULT")), len(keys))
        value = self._expression(tokens[given:]) if tokens[given:] else None
        declared_type = ".".join(dotted_name(tokens, 2 if "CONSTANT" in keys[:2] else 1)[0])
        # A call of the variable's own type is its constructor, wherever that type is defined.
        if isinstance(value, syntax.Operation) and value.name == declared_type != "TIMESTAMP":
            value = syntax.Operation(value.span, "NEW COLLECTION", value.operands)
        name = tokens[0].name or ""
        return Variable(self._span(tokens[:1]), name, value, "CONSTANT" in keys[:2], "OUT" in keys[:3])

    def _body(self) -> Body:
        statements: list[Statement] = []
        while self._scanner.peek().key not in _ENDS_BODY:
            statements += self.statement()
        return Body(tuple(statements))

    def _conditional(self) -> syntax.Conditional:
        with self._nested() as opening:
            selector = self._until("WHEN") if self._scanner.accept("CASE") else []
            branches: list[tuple[Expression, Body]] = []
            while word := self._scanner.accept(*(("ELSIF", "WHEN", "ELSE") if branches else ("IF", "WHEN"))):
                test: Expression = syntax.PlsqlLiteral(self._span([word]), True)
                if word.key != "ELSE":
                    test = self._expression(self._header("THEN") or [word])
                    if selector:
                        test = syntax.Operation(self._span(selector), "=", (self._expression(selector), test))
                branches.append((test, self._body()))
            conditional = syntax.Conditional(tuple(branches))
            self._close(opening, conditional)
            return conditional

    def _loop(self) -> syntax.LoopStatement:
        with self._nested() as opening:
            header = self._header("LOOP")
            variable = header[1].name if opening.key == "FOR" and len(header) > 3 else None
            reverse = bool(variable) and header[3].key == "REVERSE"
            ends = split_at("..", header[3 + reverse :]) if variable else []
            bounds = None
            if len(ends) == 2 and all(ends):
                bounds = self._expression(ends[0]), self._expression(ends[1])
            span = self._span(header or [opening])
            may_be_list = variable and not reverse
            source = read_loop_source(header[3:], span, self._expression) if may_be_list else None
            condition = self._expression(header[1:]) if opening.key == "WHILE" and header[1:] else None
            loop = syntax.LoopStatement(span, self._body(), variable, bounds, reverse, source, condition)
            self._close(opening, loop)
            return loop

    def _close(self, opening: PlsqlToken, statement: Statement) -> None:
        if self._scanner.accept("END"):
            if self._scanner.peek().name and not self._scanner.begins_line(self._scanner.peek().start):
                self._header(";")
            else:
                self._scanner.accept(";")
        elif any(isinstance(s, syntax.Invocation) and s.is_to_scheduler for s in syntax.walk([statement])):
            self._report(opening, "what begins here has no END. Add it, or see if the file was cut short.")

    def _header(self, *closers: str) -> list[PlsqlToken]:
        """Return the tokens before one of the closers, and consume the closer too."""
        tokens = self._until(*closers)
        self._scanner.accept(*closers, ";")
        self.check_skipped(tokens)
        return tokens

    def _until(self, *closers: str) -> list[PlsqlToken]:
        """Return the tokens before a semicolon, or before a closer that is outside parentheses and CASE."""
        tokens, depth = [], 0
        while (key := self._scanner.peek().key) not in _ENDS_STATEMENT and (depth > 0 or key not in closers):
            depth += (key in ("(", "CASE")) - (key in (")", "END"))
            tokens.append(self._scanner.take())
        return tokens

    @contextmanager
    def _nested(self) -> Iterator[PlsqlToken]:
        opening = self._scanner.peek()
        self._depth += 1
        if self._depth > MAX_NESTING:
            message = f"blocks nest more than {MAX_NESTING} deep here. Look for a missing END."
            raise TextError(message, opening.start)
        yield opening
        self._depth -= 1

    def _expression(self, tokens: list[PlsqlToken]) -> Expression:
        return read_expression(tokens, self._source, self._substitute)

    def _span(self, tokens: list[PlsqlToken]) -> SourceSpan:
        return span_of_tokens(self._source, tokens[0], tokens[-1])

    def _report(self, token: PlsqlToken, message: str) -> None:
        self._problems.append(self._span([token]).problem(message))

"""Load a draft as a chain whose source positions all point into the script."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields

from chainflow.definitions.chain import Chain
from chainflow.definitions.document import Document, Path, YamlNode
from chainflow.definitions.loader import read_chain
from chainflow.definitions.references import with_children
from chainflow.definitions.settings import read_settings
from chainflow.oracle.export.rules import Inexpressible, RuleWriter
from chainflow.oracle.plsql.names import identifier
from chainflow.oracle.plsql.source import SourceSpan
from chainflow.oracle.translation.draft import ChainDraft
from chainflow.oracle.translation.yaml_text import as_yaml
from chainflow.protocols.errors import InvalidDefinition, Position
from chainflow.rules.parsing.parser import parse_rules


class ScriptLine(int):
    """A line number with its full position, since a chain may span files and have several rules on a line."""

    position: Position
    is_elsewhere: bool

    @classmethod
    def at(cls, span: SourceSpan, main_file: str) -> "ScriptLine":
        line = cls((position := span.position).line)
        line.position, line.is_elsewhere = position, position.file != main_file
        return line

    def __str__(self) -> str:
        return f"{int(self)} of {self.position.file}" if self.is_elsewhere else str(int(self))


class _ScriptDocument(Document):
    def __init__(self, draft: ChainDraft) -> None:
        self._draft = draft
        super().__init__(as_yaml(draft.file), draft.entry.name.span.source.file)

    def key_position(self, path: Path) -> Position:
        return self._draft.spans.get(tuple(path[:2]), self._draft.entry.name.span).position

    def value_position(self, path: Path, offset: int = 0, width: int = 0) -> Position:
        if list(path) == ["rules"] and self._draft.rules.pieces:
            return self._draft.rules.span_of(offset, width).position
        return self.key_position(path)

    def locate(self, node: YamlNode, offset: int) -> tuple[int, int]:
        span = self._draft.spans.get(("rules", offset)) or self._draft.rules.span_of(offset)
        line = ScriptLine.at(span, self.file)
        return line, line.position.column

    def position(self, line: int, column: int = 1, width: int = 1) -> Position:
        return line.position if isinstance(line, ScriptLine) else self.key_position([])


@dataclass(frozen=True, eq=False)
class ScriptChain(Chain):
    """A chain that was read from Oracle scripts."""

    draft: ChainDraft = field(kw_only=True)

    def calls_for(self, rules: Iterable[str]) -> tuple[str, ...]:
        """Return the calls that would add these rules to the script, or nothing if Oracle cannot express them."""
        defined = {step.name.written: step.name.spelled for step in self.draft.entry.structure.steps.values()}
        writer = RuleWriter({step: defined.get(step) or identifier(step) for step in self.steps})
        name = self.draft.entry.name.qualified or identifier(self.name)
        try:
            return tuple(writer.call(name, rule) for rule in parse_rules(self.steps, "\n".join(rules)).rules)
        except Inexpressible:
            return ()

    def rule_position(self, line: int) -> Position:
        known = (rule.line for rule in self.rule_set.rules if rule.line == line)
        return self.document.position(line if isinstance(line, ScriptLine) else next(known, 0))


def read_draft(draft: ChainDraft, find_nested: Callable[[str], Chain]) -> ScriptChain:
    """Load the draft as its imported file will be loaded, so that the two cannot differ. Raises InvalidDefinition."""
    declared = draft.settings.get("programs", {})
    programs = {name: keys | {"enabled": name not in draft.disabled} for name, keys in declared.items()}
    try:
        settings = read_settings(as_yaml({**draft.settings, "programs": programs}))
    except InvalidDefinition as error:
        problems = [draft.entry.name.span.problem(each.message) for each in error.problems]
        raise InvalidDefinition(problems) from None
    chain = with_children(read_chain(_ScriptDocument(draft), settings), find_nested)
    return ScriptChain(**{each.name: getattr(chain, each.name) for each in fields(chain)}, draft=draft)

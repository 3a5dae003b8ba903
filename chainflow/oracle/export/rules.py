"""Write rules in Oracle's grammar."""

from chainflow.oracle.plsql.literals import literal
from chainflow.oracle.plsql.tokens import tokenize
from chainflow.rules import syntax
from chainflow.rules.sql_expressions import Parameter, walk
from chainflow.rules.step_names import StepNames
from chainflow.rules.syntax import Action, Condition


class Inexpressible(Exception):
    """Raised for something that Oracle does not have. Its text names that thing."""


class RuleWriter:
    """Writes conditions and actions. `spellings` has each step's name as Oracle needs it, quotes included."""

    def __init__(self, spellings: dict[str, str]) -> None:
        self._spellings = spellings
        self._names = StepNames(spellings)

    def call(self, chain: str, rule: syntax.Rule) -> str:
        arguments = ", ".join(map(literal, (chain, self.condition(rule.condition), self.action(rule.action))))
        return f"DBMS_SCHEDULER.DEFINE_CHAIN_RULE({arguments});"

    def condition(self, condition: Condition | syntax.Otherwise) -> str:
        """Return the condition in Oracle's syntax. Raises Inexpressible."""
        if isinstance(condition, syntax.Otherwise):
            raise Inexpressible("OTHERWISE")
        # Nothing says that Oracle lets one condition mix its two forms.
        needs_sql = any(syntax.outside_facts(condition)) or any(
            isinstance(test, syntax.StateIn) and not test.word for test in syntax.step_tests(condition)
        )
        return self._condition(condition, needs_sql)

    def action(self, action: Action) -> str:
        match action:
            case syntax.Start(steps, delay):
                verb = str(syntax.Start((), delay))
            case syntax.Stop(steps):
                verb = "STOP "
            case syntax.End(code_of=step):
                return f"END {self._spellings[step]}.ERROR_CODE" if step else str(action)
        return verb + ", ".join(self._spellings[step] for step in steps)

    def _condition(self, condition: Condition, as_sql: bool) -> str:
        match condition:
            case syntax.And(operands) | syntax.Or(operands):
                word = " AND " if isinstance(condition, syntax.And) else " OR "
                return word.join(self._operand(part, as_sql) for part in operands)
            case syntax.Not(syntax.StateIn(step) as test) if not as_sql:
                return f"{self._spellings[step]} NOT {test.word}"
            case syntax.Not(operand):
                return f"NOT ({self._condition(operand, as_sql)})"
            case syntax.Constant(value):
                return f"1={int(value)}" if as_sql else str(condition)
            case syntax.OutsideFact():
                return self._fact(condition)
            case syntax.ExitStatusIn():
                raise Inexpressible("EXIT_STATUS")
        return self._test(condition, as_sql)

    def _operand(self, condition: Condition, as_sql: bool) -> str:
        text = self._condition(condition, as_sql)
        return f"({text})" if isinstance(condition, syntax.And | syntax.Or) else text

    def _test(self, test: syntax.StateIn | syntax.CodeCompare | syntax.CodeIn, as_sql: bool) -> str:
        step = self._spellings[test.step]
        code = f":{step}.error_code" if as_sql else f"{step} ERROR_CODE"
        match test:
            case syntax.CodeCompare(_, comparison, number):
                return f"{code} {comparison} {number}"
            case syntax.CodeIn(_, numbers):
                return f"{code} IN ({', '.join(map(str, numbers))})"
        if not as_sql:
            return f"{step} {test.word}"
        if test.word == "COMPLETED":
            return f":{step}.completed = 'TRUE'"
        return f":{step}.state IN ({', '.join(f'{literal(state)}' for state in sorted(test.states))})"

    def _fact(self, fact: syntax.OutsideFact) -> str:
        for part in walk(fact.test):
            if isinstance(part, Parameter):
                raise Inexpressible(f"the parameter :{part.name}")
            if getattr(part, "name", None) == "exit_status":
                raise Inexpressible("EXIT_STATUS")
        # Case does not matter to us, but between quotes it does to Oracle.
        pieces, position, colon = [], 0, None
        for token in tokenize(fact.text):
            if token.key == ":":
                colon = token
            elif colon and token.key == ".":
                if step := self._names.find(fact.text[colon.end : token.start].strip('"')):
                    pieces += [fact.text[position : colon.end], self._spellings[step]]
                    position = token.start
                colon = None
        return "".join(pieces) + fact.text[position:]

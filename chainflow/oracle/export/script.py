"""Write a chain as a script that Oracle can run repeatedly, or report all that Oracle cannot express."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import islice
from zoneinfo import ZoneInfo

from jinja2 import Environment, StrictUndefined, Template

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.document import Path
from chainflow.definitions.model import Model
from chainflow.definitions.properties import Checks
from chainflow.definitions.settings import Settings
from chainflow.definitions.steps import Step
from chainflow.oracle.export.jobs import JOB_KEYS, JobExporter, Parameters
from chainflow.oracle.export.rules import Inexpressible, RuleWriter
from chainflow.oracle.export.todo import todo_of
from chainflow.oracle.plsql.literals import Code, plsql
from chainflow.oracle.plsql.names import identifier
from chainflow.oracle.plsql.sql_steps import placeholders, statements, wrapped
from chainflow.oracle.plsql.tokens import tokenize
from chainflow.oracle.translation.chains import MAX_STEP_NAME_BYTES, RESTART_ON_FAILURE, step_program_name
from chainflow.oracle.translation.rule_text import printable
from chainflow.protocols.errors import InvalidDefinition, Problem, TextError, listing
from chainflow.protocols.text import displayable

MAX_NAME_BYTES = 128
MAX_TEXT_BYTES = 4000

# The keys that Oracle has a counterpart for, or that do not change what a run does.
_CHAIN_KEYS = (
    *("chain", "description", "enabled", "steps", "rules", "jobs", "notify", "connection"),
    *("evaluation_interval", "on_stall", "date_param", "dates", *Checks.model_fields),
)
_FLAGS = ("skip", "pause", "pause_before", "restart_on_recovery")
_STEP_KEYS = ("run", "shell", "sql", "sql_file", "chain", "program", "connection", "description", *_FLAGS)


@dataclass
class _Chain:
    name: str
    creation: Parameters
    enabled: bool
    steps: list[Parameters] = field(default_factory=list)
    alterations: list[Parameters] = field(default_factory=list)
    rules: list[Parameters] = field(default_factory=list)


@dataclass
class _Program:
    name: str
    creation: Parameters
    arguments: list[str]
    enabled: bool


def export(chain: Chain, settings: Settings, zone: ZoneInfo) -> str:
    """Return the script for a chain and its nested chains. `zone` is the jobs' default. Raises InvalidDefinition."""
    script = _ScriptBuilder(settings, zone)
    script.add(chain)
    script.add_jobs(chain)
    if script.problems:
        raise InvalidDefinition(list(dict.fromkeys(script.problems)))
    return _template().render(
        todo=[printable(each.message) for each in todo_of(chain)],
        name=chain.name,
        programs=script.programs.values(),
        chains=script.chains.values(),
        jobs=script.jobs,
    )


@cache
def _template() -> Template:
    # Whatever a template prints passes through `plsql`, so no text can be written unquoted by oversight.
    environment = Environment(
        undefined=StrictUndefined,
        finalize=plsql,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["code"] = Code
    return environment.from_string((files(__package__) / "chain.sql.jinja").read_text("utf-8"))


def _other_keys(model: Model, expressible: Collection[str]) -> Iterator[str]:
    for key, spec in type(model).model_fields.items():
        is_other = key not in expressible and key in model.model_fields_set
        if is_other and getattr(model, key) != spec.get_default(call_default_factory=True):
            yield key


class _ScriptBuilder:
    def __init__(self, settings: Settings, zone: ZoneInfo) -> None:
        self.chains: dict[str, _Chain] = {}
        self.programs: dict[str, _Program] = {}
        self.jobs = JobExporter(settings, zone)
        self.problems: list[Problem] = []
        self._settings = settings
        self._connections: dict[str, None] = {}
        self._owners: dict[str, object] = {}

    def add(self, chain: Chain) -> None:
        for child in chain.children.values():
            if child.name not in self.chains:
                self.add(child)
        for key in _other_keys(chain.spec, _CHAIN_KEYS):
            self._refuse(chain, [key], f"'{key}'")
        if chain.spec.connection:
            self._use_connection(chain, ["connection"], chain.spec.connection)
        name = self._claim_name(chain, ["chain"], chain.name, chain.file)
        interval = chain.spec.evaluation_interval
        if interval and not 60 <= interval.total_seconds() <= 86400:
            self._refuse(chain, ["evaluation_interval"], "an evaluation_interval outside 1 minute to 1 day")
        creation = {"chain_name": name, "evaluation_interval": interval, "comments": chain.spec.description}
        self.chains[chain.name] = exported = _Chain(name, creation, chain.spec.enabled)
        for step in chain.steps:
            self._add_step(chain, step, exported)
        self._add_rules(chain, exported)

    def add_jobs(self, chain: Chain) -> None:
        if chain.spec.notify and not chain.spec.jobs:
            self._refuse(chain, ["notify"], "'notify' on a chain that has no job")
        for name, job in chain.spec.jobs.items():
            path = ["jobs", name]
            for key in _other_keys(job, JOB_KEYS):
                self._refuse(chain, [*path, key], f"'{key}' of job {name}")
            for key, what in self.jobs.add(self._claim_name(chain, path, name, "job"), job, chain):
                self._refuse(chain, [*path, key], what)

    def _add_step(self, chain: Chain, name: str, exported: _Chain) -> None:
        step, path = chain.steps[name], ["steps", name]
        restarts = all(getattr(step, key) == value for key, value in RESTART_ON_FAILURE.items())
        for key in _other_keys(step, (*_STEP_KEYS, *(RESTART_ON_FAILURE if restarts else ()))):
            advice = " (it has only 'retries: 6, retry_backoff: 10')" if key == "retries" else ""
            if key == "approve":
                advice = " (nothing there would keep an operator from passing it)"
            if key == "wait" and step.wait and step.wait.sql:
                advice = " (there, a rule polls for a subquery at the chain's 'evaluation_interval')"
            self._refuse(chain, [*path, key], f"'{key}' of step {name}{advice}")
        if len(name.encode()) > MAX_STEP_NAME_BYTES:
            self._refuse(chain, path, f"the name '{name}', which is over {MAX_STEP_NAME_BYTES} bytes")
        ids = {"chain_name": exported.name, "step_name": identifier(name)}
        target = identifier(chain.children[name].name) if step.chain else self._add_program(chain, name)
        exported.steps.append({**ids, "program_name": target})
        flags = [flag for flag in _FLAGS if getattr(step, flag)] + ["restart_on_failure"] * restarts
        exported.alterations += [{**ids, "attribute": flag.upper(), "value": True} for flag in flags]

    def _add_program(self, chain: Chain, name: str) -> str:
        step, path = chain.steps[name], ["steps", name]
        # One that holds only shared keys is no program to Oracle.
        named = step.program if chain.spec.steps[name].kind == "program" else None
        program = named or step_program_name(chain.name, name)
        spelled = self._claim_name(chain, path, program, named or (chain.file, name))
        try:
            kind, action, *arguments = _work(step)
        except (Inexpressible, TextError) as what:
            self._refuse(chain, [*path, step.kind], f"step {name}, which has {str(what).rstrip('.')}")
            return spelled
        if step.connection:
            self._use_connection(chain, [*path, "connection"], step.connection)
        if any(len(text.encode()) > MAX_TEXT_BYTES for text in (action, *arguments)) or len(arguments) > 255:
            self._refuse(chain, path, f"step {name}, which is over {MAX_TEXT_BYTES:,} bytes or 255 arguments")
        shared = self._settings.spec.programs.get(step.program or "")
        creation = {
            "program_name": spelled,
            "program_type": kind,
            "program_action": action,
            "number_of_arguments": len(arguments) or None,
            "comments": (shared or step).description,
        }
        self.programs[program] = _Program(spelled, creation, arguments, shared is None or shared.enabled)
        return spelled

    def _add_rules(self, chain: Chain, exported: _Chain) -> None:
        writer = RuleWriter({step: identifier(step) for step in chain.steps})
        for rule in chain.rule_set.rules:
            try:
                texts = {"condition": writer.condition(rule.condition), "action": writer.action(rule.action)}
                if any(len(text.encode()) > MAX_TEXT_BYTES for text in texts.values()):
                    raise Inexpressible(f"a rule of over {MAX_TEXT_BYTES:,} bytes")
                exported.rules.append({"chain_name": exported.name, **texts, "comments": rule.comment})
            except (Inexpressible, TextError) as what:
                message = f"Oracle cannot express {str(what).rstrip('.')}."
                if str(what) == "OTHERWISE":
                    message += " Without it, 'chainflow validate' offers plain rules."
                self.problems.append(Problem(chain.rule_position(rule.line), message))

    def _claim_name(self, chain: Chain, path: Path, name: str, owner: object) -> str:
        """Reserve a name and return its identifier. Chains, programs and jobs share one namespace in Oracle."""
        if self._owners.setdefault(name.upper(), owner) != owner:
            what = f"two things called '{name}': chains, jobs and programs share their names"
            self._refuse(chain, path, what)
        if displayable(name) != name:
            self._refuse(chain, path, f"the name '{name}', which is not UTF-8")
        elif len(name.encode()) > MAX_NAME_BYTES:
            self._refuse(chain, path, f"the name '{name}', which is over {MAX_NAME_BYTES} bytes")
        return identifier(name)

    def _use_connection(self, chain: Chain, path: Path, connection: str) -> None:
        self._connections[connection] = None
        if connection != next(iter(self._connections)):
            names = listing(list(self._connections))
            self._refuse(chain, path, f"several connections ({names}): all SQL runs where the chain is")

    def _refuse(self, chain: Chain, path: Path, what: str) -> None:
        self.problems.append(Problem(chain.document.key_position(path), f"Oracle cannot express {what}."))


def _with_queries_fetched(script: str) -> str:
    """Put each query into a loop, since EXECUTE IMMEDIATE does not run one that has no INTO."""
    found = statements(script)
    if not any(map(_is_query, found)):
        return script
    loop = "BEGIN FOR fetched IN ({}) LOOP NULL; END LOOP; END;"
    return "\n/\n".join(loop.format(each) if _is_query(each) else each for each in found)


def _begins_a_transaction(statement: str) -> bool:
    """Return whether the statement opens a transaction. Oracle would take its BEGIN for an unfinished block."""
    first, *rest = (token.key for token in islice(tokenize(statement), 3))
    if first == "BEGIN" and rest[:1] in ([";"], ["ISOLATION"], ["READ"]):
        return True
    # A block may begin with a call of a procedure that has one of these names, but it has an END.
    is_block = first == "BEGIN" and any(token.key == "END" for token in tokenize(statement))
    modes = (["TRANSACTION"], ["TRAN"], ["WORK"], ["IMMEDIATE"], ["DEFERRED"], ["EXCLUSIVE"])
    return first in ("BEGIN", "START") and rest[:1] in modes and not is_block


def _is_query(statement: str) -> bool:
    return next((token.key for token in tokenize(statement) if token.key != "("), "") in ("SELECT", "WITH")


def _work(step: Step) -> list[str]:
    """Return the program's type, its action and its arguments."""
    if step.run:
        if any(map(templates.names_used, step.run)):
            raise Inexpressible("a template")
        words = [templates.render(word, {}) for word in step.run]
        if " " in words[0] and not words[1:]:
            raise Inexpressible("a space in its program's path")
        return ["EXECUTABLE", *words]
    if step.sql:
        if bound := [name for name, _ in placeholders(step.sql)]:
            raise Inexpressible(f"the parameter :{bound[0]}")
        if any(map(_begins_a_transaction, statements(step.sql))):
            raise Inexpressible(
                "a statement that begins a transaction. Remove it: Oracle begins one by itself"
            )
        return ["PLSQL_BLOCK", wrapped(_with_queries_fetched(step.sql))]
    return ["EXTERNAL_SCRIPT", step.shell or ""]

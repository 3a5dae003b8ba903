"""Read a chain, and report everything that is wrong with it in one go."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from chainflow import templates
from chainflow.definitions.chain import MAX_STEPS, Chain, ChainFile, Inherited
from chainflow.definitions.defaults import find_defaults
from chainflow.definitions.document import Document, Path
from chainflow.definitions.layers import Insertion, LayeredDocument
from chainflow.definitions.model import KnownNames, describe_value, section, texts_in, validate_document
from chainflow.definitions.need_checks import own_need_problems
from chainflow.definitions.needs import business_date_param
from chainflow.definitions.params import Param
from chainflow.definitions.properties import read_properties
from chainflow.definitions.settings import Settings
from chainflow.definitions.sql_files import FindSqlFile, SqlFile, SqlFiles
from chainflow.definitions.steps import (
    WORK_KINDS,
    Program,
    Step,
    has_kind,
    kind_mistakes,
    kinds_among,
    refused_keys,
)
from chainflow.definitions.variables import VarFiller, Vars
from chainflow.definitions.workdays import CalendarBinder
from chainflow.protocols.errors import InvalidDefinition, Problem
from chainflow.rules.parsing.parser import RuleParser
from chainflow.rules.step_names import StepNames, fold_case
from chainflow.rules.syntax import Rule, RuleSet

MAX_PROBLEMS = 200
_STEP_REFERENCE = re.compile(r"""\{[{%][^}]*?(?<![\w.])steps(?:\.(\w+)|\[['"]([^'"]+)['"]\])""")


def read_chain(
    document: Document,
    settings: Settings | None = None,
    check: Callable[[Chain], list[Problem]] = lambda _: [],
    find_sql: FindSqlFile | None = None,
) -> Chain:
    """Return the chain that a document defines, with its defaults. Raises InvalidDefinition.

    `check` finds further problems. A default that any problem points at is left out, so it never spoils a chain.
    """
    settings = settings or Settings()
    programs = section(settings.document.data, "programs")
    defaults = list(find_defaults(document, settings.document))
    unsuitable: list[Problem] = []
    while True:
        layered = LayeredDocument(document, defaults)
        binder = CalendarBinder(settings.calendars, settings.written_calendar) if settings.readable else None
        try:
            chain = _read(
                layered if defaults else document,
                programs,
                settings.declared,
                settings.vars,
                binder,
                find_sql,
            )
            if problems := check(chain):
                raise InvalidDefinition(problems)
        except InvalidDefinition as error:
            clashes = [each for each in error.problems if not each.code.startswith("missing-")]
            places = [each.position for each in clashes]
            blamed = set().union(*map(layered.keys_at, places), *map(layered.values_at, places))
            kept = [each for each in defaults if each.path not in blamed or each.source_path[0] == "programs"]
            if len(kept) == len(defaults):
                raise
            defaults = kept
            unsuitable += [each for each in clashes if layered.values_at(each.position)]
        else:
            applied = [(each.path, each.value) for each in defaults]
            inherited = chain.inherited._replace(profile=settings.profile, defaults=applied)
            return replace(chain, inherited=inherited, unsuitable_defaults=unsuitable)


def read_pinned_chain(
    text: str, file: str, programs: Mapping[str, Any], inherited: Inherited | None = None
) -> Chain:
    """Return the chain as it was when a run started, whatever has changed in the workspace since."""
    document, inherited = Document(text, file), inherited or Inherited()
    if inherited.defaults:
        insertions = [Insertion(tuple(path), value, document, ()) for path, value in inherited.defaults]
        document = LayeredDocument(document, insertions)
    files = {name: SqlFile(*file) for name, file in inherited.sql_files.items()}
    return replace(
        _read(
            document,
            programs,
            None,
            Vars(inherited.vars),
            CalendarBinder((), inherited.calendars.get),
            files.__getitem__,
        ),
        inherited=inherited,
    )


def _read(
    document: Document,
    programs: Mapping[str, Any],
    declared: Any,
    available: Vars,
    binder: CalendarBinder | None,
    find_sql: FindSqlFile | None,
) -> Chain:
    names = tuple(section(document.data, "steps"))
    if len(names) > MAX_STEPS:
        message = f"{len(names):,} steps are too many. The limit is {MAX_STEPS:,}; split the chain."
        raise InvalidDefinition([Problem(document.key_position(["steps"]), message)])
    param_names, filler = section(document.data, "params").keys(), VarFiller(available)
    files = SqlFiles(find_sql or _no_sql_file)
    scope = KnownNames(param_names, declared, None if "vars" in param_names else filler, binder, files)
    spec, problems = validate_document(ChainFile, document, scope)
    rules = _read_rules(document, names, problems) if names else []
    problems += [
        *document.problems,
        *_duplicate_step_names(document, names),
        *_unknown_step_references(document, names),
    ]
    problems += _duplicate_variables(document)
    problems += read_properties(document, names)[1]
    used = _read_programs(document, programs, scope, problems)
    params = dict(_valid_params(document, scope))
    problems += [*_forward_defaults(params, document), *_job_param_problems(params, document, spec)]
    if spec is None:
        problems += _kind_problems(document)
    if spec is None or problems:
        raise InvalidDefinition(_sort_and_limit(problems))
    steps = {
        name: used[step.program].with_overrides(step)
        if step.kind == "program" and step.program in used
        else step
        for name, step in spec.steps.items()
    }
    for name, step in steps.items():
        # Some of its keys may come from a program, and clash with its own.
        if mistake := step.mistake_in_totals() or next(refused_keys(step.kind, step.model_fields_set), None):
            raise InvalidDefinition([Problem(document.key_position(["steps", name]), str(mistake))])
    skipped = frozenset(name for name, step in steps.items() if step.skip)
    rule_set = RuleSet(names, tuple(rules), skipped, polls=spec.evaluation_interval is not None)
    wanted = {step.program for step in steps.values()}
    named = {name: program for name, program in programs.items() if name in wanted}
    chain = Chain(
        spec,
        document,
        rule_set,
        steps,
        named,
        inherited=Inherited(vars=filler.used, calendars=binder.used if binder else {}, sql_files=files.used),
        vars=available.values,
    )
    if problems := list(own_need_problems(chain)):
        raise InvalidDefinition(_sort_and_limit(problems))
    return _with_dates_from_triggers(chain)


def _no_sql_file(name: str) -> SqlFile:
    raise ValueError(f"there is no workspace to read '{name}' from.")


def _with_dates_from_triggers(chain: Chain) -> Chain:
    """Have each job with `trigger: needs` pass on the date that it fires for, as it would any trigger's detail."""
    given = {chain.date_param: "{{ trigger.date }}"}
    jobs = {
        name: job.model_copy(update={"params": {**job.params, **given}})
        for name, job in chain.spec.jobs.items()
        if job.fires_on_needs
    }
    return (
        replace(chain, spec=chain.spec.model_copy(update={"jobs": chain.spec.jobs | jobs})) if jobs else chain
    )


def _read_rules(document: Document, steps: tuple[str, ...], problems: list[Problem]) -> list[Rule]:
    written = document.data.get("rules")
    if written is None:
        return []
    params = [*section(document.data, "params"), "planned"]
    reader, rules = RuleParser(steps, params, has_connection="connection" in document.data), []
    paths: list[Path] = (
        [("rules", n) for n in range(len(written))] if isinstance(written, list) else [("rules",)]
    )
    for path in paths:
        node = document.node(path)
        if node is None or not isinstance(node.data, str):
            actual = describe_value(node and node.data)
            message = (
                f"a rule is text, like 'TRUE -> START {steps[0]}', but this is {actual}. Put it in quotes."
            )
            problems.append(Problem(document.key_position(path), message))
            continue
        found, mistakes = reader.read(node.data, partial(document.locate, node))
        rules += found
        # Joined rules can read without a mistake, since a comment swallows all that follow it.
        folded_lines = node.event.start_mark.line != node.event.end_mark.line
        if (mistakes or folded_lines) and node.event.style != "|" and re.search("(->|→).*(->|→)", node.data):
            message = "YAML has joined these rules into one line. Write 'rules: |' and one rule to a line."
            problems.append(Problem(document.key_position(path), message))
        else:
            problems += [Problem(document.value_position(path, m.offset, m.width), str(m)) for m in mistakes]
    return rules


def _read_programs(
    document: Document, programs: Mapping[str, Any], scope: KnownNames, problems: list[Problem]
) -> dict[str, Program]:
    """Validate the programs that a chain uses, since their templates depend on its parameters."""
    used: dict[str, Program] = {}
    for step, keys in section(document.data, "steps").items():
        name = keys.get("program") if isinstance(keys, dict) else None
        if not (isinstance(name, str) and name in programs):
            continue
        kind = next(iter(kinds_among(keys)), None)
        if bool(kind) == has_kind(programs[name] or ()):
            message = (
                f"a step does one thing, but this has '{kind}' and the program '{name}'. Remove one."
                if kind
                else f"'{name}' holds only shared keys, so this step does nothing. Add one of: {', '.join(WORK_KINDS)}."
            )
            problems.append(Problem(document.key_position(["steps", step, "program"]), message))
        elif not kind and name not in used:
            try:
                used[name] = Program.model_validate(programs[name], context=scope)
            except ValidationError as error:
                position = document.value_position(["steps", step, "program"])
                problems += [
                    Problem(position, f"program '{name}' does not fit this chain: {detail['ctx']['error']}")
                    for detail in error.errors()
                ]
    return used


def _duplicate_step_names(document: Document, steps: tuple[str, ...]) -> Iterator[Problem]:
    seen: dict[str, str] = {}
    for step in steps:
        if (first := seen.setdefault(fold_case(step), step)) != step:
            message = f"'{step}' and '{first}' are one name, since names ignore case. Rename one of them."
            yield Problem(document.key_position(["steps", step]), message)


def _duplicate_variables(document: Document) -> Iterator[Problem]:
    seen: dict[str, str] = {}
    for name in section(document.data, "params"):
        if (first := seen.setdefault(name.upper(), name)) != name:
            variable = f"CHAINFLOW_PARAM_{name.upper()}"
            message = f"'{name}' and '{first}' would both reach steps as {variable}. Rename one of them."
            yield Problem(document.key_position(["params", name]), message)


def _unknown_step_references(document: Document, steps: tuple[str, ...]) -> Iterator[Problem]:
    names = StepNames(steps)
    for path, text in texts_in(section(document.data, "steps"), ("steps",)):
        for found in _STEP_REFERENCE.finditer(text) if "steps" in text else ():
            name = found[1] or found[2]
            if names.find(name) is None:
                yield Problem(
                    document.value_position(path, found.start(found.lastindex or 0), len(name)),
                    names.unknown_message(name),
                )


def _kind_problems(document: Document) -> Iterator[Problem]:
    """Check each step's keys against its kind. The model does so too, but only once every value is valid."""
    for name, keys in section(document.data, "steps").items():
        if isinstance(keys, dict) and keys.keys() <= Step.model_fields.keys():
            for mistake in kind_mistakes(keys):
                yield Problem(document.key_position(["steps", name, *mistake.path]), str(mistake))


def _valid_params(document: Document, scope: KnownNames) -> Iterator[tuple[str, Param]]:
    """Yield the parameters that are valid in themselves, whatever else is wrong with the file."""
    for name, keys in section(document.data, "params").items():
        with suppress(ValidationError):
            yield name, Param.model_validate(keys, context=scope)


def _forward_defaults(params: Mapping[str, Param], document: Document) -> Iterator[Problem]:
    later = set(params) - {"planned"}
    for name, param in params.items():
        for used in sorted(templates.names_used(param.default or "") & later):
            advice = "It cannot use itself." if used == name else f"Move '{used}' above '{name}'."
            message = f"a default sees only the parameters above it. {advice}"
            yield Problem(document.value_position(["params", name, "default"]), message)
        later.discard(name)


def _job_param_problems(
    params: Mapping[str, Param], document: Document, spec: ChainFile | None
) -> Iterator[Problem]:
    for name, job in section(document.data, "jobs").items():
        given = spec.jobs[name].params if spec else section(job, "params")
        if isinstance(job, dict) and str(job.get("trigger")).strip().lower() == "needs":
            named = document.data.get("date_param")
            given = dict.fromkeys(filter(None, [business_date_param(params, named)])) | given
        for key, param in params.items():
            if key not in given and param.default is None:
                message = f"parameter '{key}' has no default, so this job must give it under 'params'."
                yield Problem(document.key_position(["jobs", name]), message)
            elif isinstance(given.get(key), str) and not templates.is_template(given[key]):
                try:
                    param.read(given[key])
                except ValueError as error:
                    yield Problem(document.value_position(["jobs", name, "params", key]), str(error))


def _sort_and_limit(problems: list[Problem]) -> list[Problem]:
    # A mistake under an anchor is found again at each alias.
    ordered = sorted(
        dict.fromkeys(problems), key=lambda problem: (problem.position.line, problem.position.column)
    )
    if len(ordered) <= MAX_PROBLEMS:
        return ordered
    rest = f"{len(ordered) - MAX_PROBLEMS:,} more problems follow from here. Mend those above first."
    return [*ordered[:MAX_PROBLEMS], Problem(ordered[MAX_PROBLEMS].position, rest)]

"""Translate a chain of the catalog into the keys of a chain file."""

from collections.abc import Iterable

from chainflow.analysis.findings import Severity
from chainflow.oracle.catalog.entries import Catalog, ChainEntry, Entry
from chainflow.oracle.catalog.replay import STEP_FLAGS
from chainflow.oracle.plsql.names import read_name
from chainflow.oracle.plsql.source import Text, TextPiece
from chainflow.oracle.translation.draft import ChainDraft, Keys
from chainflow.oracle.translation.events import wait_keys
from chainflow.oracle.translation.jobs import ORACLE_RETRIES, add_job
from chainflow.oracle.translation.passwords import masked
from chainflow.oracle.translation.programs import add_stub, depends_on_step, program_for
from chainflow.oracle.translation.rule_text import printable, steps_named, translate_rule
from chainflow.protocols.errors import InvalidDefinition, listing
from chainflow.rules.step_names import StepNames

RESTART_ON_FAILURE = {"retries": ORACLE_RETRIES, "retry_backoff": 10}
MAX_STEP_NAME_BYTES = 24
_WIDEST_ALIGNED = 60
_HANDLED = (
    *("chain_name", "step_name", "program_name", "event_schedule_name", "event_condition", "queue_spec"),
    *("timeout", *STEP_FLAGS),
)


def step_program_name(chain: str, step: str) -> str:
    """Return the name of a program that exists only to hold one step's work."""
    return f"{chain}${step}"


def build_draft(entry: ChainEntry, jobs: Iterable[Entry], catalog: Catalog, connection: str) -> ChainDraft:
    """Translate a chain together with its steps, rules, programs and jobs."""
    draft = ChainDraft(catalog, entry, connection, remarks=list(entry.remarks), problems=list(entry.problems))
    draft.file = {"chain": entry.name.written, **draft.description(entry)}
    if entry.attributes.get("enabled") is False and not entry.dropped:
        draft.file["enabled"] = False
    draft.file |= draft.duration(entry, "evaluation_interval", "evaluation_interval")
    handled = ("chain_name", "comments", "enabled", "evaluation_interval", "rule_set_name")
    draft.remark_on_unhandled(entry, handled)
    draft.rules = _rules(draft)
    if "(SELECT" in (spelled := draft.rules.value.upper().replace("( ", "(")) or "(WITH" in spelled:
        draft.file["connection"] = draft.declare_connection()
    steps = _steps(draft)
    draft.file["steps"] = {step.name.written: _step(step, draft) for step in steps}
    draft.file["rules"] = draft.rules.value
    draft.spans |= {("steps", step.name.written): step.name.span for step in steps}
    for job in jobs:
        if entry.dropped or not job.dropped:
            add_job(job, draft)
    return draft


def _rules(draft: ChainDraft) -> Text:
    lines = []
    for rule in draft.entry.structure.rules.values():
        try:
            comment = " ".join(printable(rule.comment).split())
            lines.append((*translate_rule(rule), comment, rule.condition.span))
        except InvalidDefinition as error:
            draft.problems += error.problems
    width = max((len(line[0].value) for line in lines if len(line[0].value) <= _WIDEST_ALIGNED), default=0)
    pieces: list[TextPiece] = []
    offset = 0
    for condition, action, comment, span in lines:
        arrow = " " * (width - len(condition.value)) + " -> "
        ending = f"  # {masked(comment, draft.catalog.passwords)}\n" if comment else "\n"
        # What is missing from a condition or an action is shown just after it.
        ends = [text.span_of(len(text.value))._replace(width=0) for text in (condition, action)]
        pieces += [*condition.pieces, TextPiece(arrow, ends[0]), *action.pieces, TextPiece(ending, ends[1])]
        draft.spans["rules", offset] = span
        offset += len(condition.value + arrow + action.value + ending)
    return Text(tuple(pieces))


def _steps(draft: ChainDraft) -> list[Entry]:
    structure = draft.entry.structure
    steps = structure.steps or _inferred_steps(draft)
    names = StepNames(step.name.written for step in steps.values())
    for key, undefined in structure.undefined_steps.items():
        if key.upper() in steps:
            steps[key.upper()].attributes |= undefined.attributes
        else:
            draft.problems.append(undefined.name.span.problem(names.unknown_message(undefined.name.written)))
    spellings: dict[str, Entry] = {}
    for step in steps.values():
        if len(step.name.written.encode()) > MAX_STEP_NAME_BYTES:
            message = f"Oracle is reported to refuse a step name of over {MAX_STEP_NAME_BYTES} bytes."
            draft.remark(step.name.span, "long-name", message, Severity.WARNING)
        if spellings.setdefault(step.name.written, step) is not step:
            message = f"'{step.name.written}' is defined with and without quotes, as two steps. Choose one."
            draft.problems.append(step.name.span.problem(message))
    return list(steps.values())


def _inferred_steps(draft: ChainDraft) -> dict[str, Entry]:
    steps: dict[str, Entry] = {}
    for rule in () if draft.problems else draft.entry.structure.rules.values():
        for name in steps_named(rule):
            steps.setdefault(name.key.upper(), Entry("step", name))
    if names := [step.name.written for step in steps.values()]:
        listed = listing(names, most=12)
        message = f"no steps are defined here, so they were inferred from the rules: {listed}."
        draft.remark(draft.entry.name.span, "inferred-steps", message, Severity.NOTE)
    elif not draft.problems:
        message = f"{draft.entry.name.written} has no steps here. Also name the file that defines them."
        draft.problems.append(draft.entry.name.span.problem(message))
    return steps


def _step(step: Entry, draft: ChainDraft) -> Keys:
    is_event = step.attributes.get("event_schedule_name") or step.attributes.get("queue_spec")
    keys = _wait(step, draft) if is_event else _work(step, draft)
    for flag in STEP_FLAGS:
        if (value := step.attributes.get(flag)) is True:
            keys |= RESTART_ON_FAILURE if flag == "restart_on_failure" else {flag: True}
        elif isinstance(value, Text) and value.unknown:
            message = f"{flag.upper()} is left out, since {value.unknown.reason}."
            draft.remark(value.span, "attribute", message)
    draft.remark_on_unhandled(step, _HANDLED)
    return keys


def _work(step: Entry, draft: ChainDraft) -> Keys:
    own = step_program_name(draft.entry.name.written, step.name.written)
    target = step.attributes.get("program_name")
    if not isinstance(target, Text) or target.unknown or not (name := read_name(target)).written:
        if isinstance(target, Text):
            message = f"the program of step {step.name.written} is not known from the text."
            draft.remark(target.span, "missing-program", message, Severity.WARNING)
            draft.undefined.append(target.value)
        own = own.replace("$", "_")[-128:]
        draft.settings["programs"][own] = add_stub(own, draft)
        return {"program": own}
    if nested := draft.catalog.find("chain", name):
        return {"chain": nested.name.written}
    program, keys = program_for(step, name, draft)
    if "enabled" not in keys and (program == own or depends_on_step(name, draft)):
        return keys
    draft.settings["programs"][program] = keys
    return {"program": program}


def _wait(step: Entry, draft: ChainDraft) -> Keys:
    schedule = step.attributes.get("event_schedule_name")
    wait = wait_keys(step, schedule if isinstance(schedule, Text) else None, draft)
    if timeout := draft.duration(step, "timeout", "timeout"):
        message = f"Oracle ignores the timeout of {step.name.written}, but here it fails the step."
        draft.remark(step.name.span, "event", message, Severity.NOTE)
    return {"wait": wait, **timeout}

"""Apply the calls of a script, in order, to a catalog."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from chainflow.analysis.findings import Severity
from chainflow.definitions.loader import MAX_PROBLEMS
from chainflow.oracle.catalog.entries import (
    Catalog,
    ChainEntry,
    ChainStructure,
    Entry,
    Kind,
    Remark,
    RuleEntry,
)
from chainflow.oracle.catalog.signatures import BoundCall, bind
from chainflow.oracle.plsql.evaluation import unknown_in
from chainflow.oracle.plsql.interpreter import SchedulerCall
from chainflow.oracle.plsql.names import OracleName, read_name, read_names
from chainflow.oracle.plsql.source import Text, Unknown
from chainflow.oracle.plsql.syntax import Value
from chainflow.protocols.errors import InvalidDefinition, suggest

STEP_FLAGS = ("skip", "pause", "pause_before", "restart_on_recovery", "restart_on_failure")
_STEP_ATTRIBUTES = (*STEP_FLAGS, "credential_name", "destination_name")
_CREATES: dict[str, Kind] = {
    "CREATE_PROGRAM": "program",
    "CREATE_JOB": "job",
    "CREATE_SCHEDULE": "schedule",
    "CREATE_EVENT_SCHEDULE": "schedule",
    "CREATE_FILE_WATCHER": "file watcher",
}


def replay(calls: Iterable[SchedulerCall | Unknown], catalog: Catalog) -> None:
    replayer = _Replayer(catalog)
    for call in calls:
        if isinstance(call, Unknown):
            replayer.unattributed.append(call)
        elif len(catalog.problems) < MAX_PROBLEMS:
            try:
                if arguments := bind(call):
                    replayer.apply(arguments)
            except InvalidDefinition as error:
                catalog.problems += [problem for problem in error.problems if problem not in catalog.problems]
    replayer.finish()


@dataclass
class _PendingDrops:
    """Drops of a chain's steps or rules that nothing has followed yet, and that may turn out to be a tear-down."""

    before: ChainStructure
    # Whether they come after the top-level block that defined the chain.
    in_later_unit: bool


class _Replayer:
    def __init__(self, catalog: Catalog) -> None:
        # Changes that may have been made to any chain.
        self.unattributed: list[Unknown] = []
        self._catalog = catalog
        self._drops: dict[ChainEntry, _PendingDrops] = {}
        self._last_built_in: dict[ChainEntry, int] = {}

    def apply(self, given: BoundCall) -> None:
        procedure = given.call.invocation.parts[-1]
        if given.call.in_handler and procedure.startswith(("DROP", "DISABLE")):
            return  # Tidying up after a failed installation.
        match procedure:
            case "CREATE_CHAIN":
                self._create_chain(given)
            case "DEFINE_CHAIN_STEP" | "DEFINE_CHAIN_EVENT_STEP":
                self._define_step(given)
            case "DEFINE_CHAIN_RULE":
                self._define_rule(given)
            case "ALTER_CHAIN":
                self._alter_steps(given)
            case "DROP_CHAIN_STEP" | "DROP_CHAIN_RULE":
                self._drop_part(given, "step_name" if "step_name" in given.given else "rule_name")
            case "DROP_CHAIN":
                self._drop_chains(given)
            case "RUN_CHAIN":
                self._confirm_drops(read_name(given.text("chain_name")))
            case "DEFINE_PROGRAM_ARGUMENT" | "DEFINE_METADATA_ARGUMENT":
                self._add_part(given, "program", "argument")
            case "ADD_JOB_EMAIL_NOTIFICATION":
                self._add_part(given, "job", "mail")
            case "DROP_JOB":
                for name in read_names(given.text("job_name")):
                    if job := self._catalog.find("job", name):
                        job.dropped = True
            case "ENABLE" | "DISABLE":
                self._set(given, "enabled", procedure == "ENABLE")
            case "SET_ATTRIBUTE" | "SET_ATTRIBUTE_NULL":
                self._set(given, given.text("attribute").value.strip().lower(), given.value("value"))
            case "SET_SCHEDULER_ATTRIBUTE":
                if given.text("attribute").value.strip().lower() == "default_timezone":
                    self._catalog.default_zone = None if given.value("value") is None else given.text("value")
            case "CREATE_CREDENTIAL":
                self._catalog.passwords.add(given.text("password").value)
            case _:
                self._create(given, _CREATES[procedure])

    def finish(self) -> None:
        for chain, drops in self._drops.items():
            if self._is_emptied(chain, drops):
                chain.structure, chain.dropped = drops.before, True
        if self.unattributed and not self._catalog.chains:
            self._catalog.chain(read_name(Text.placeholder(self.unattributed[0])))
        for chain in self._catalog.chains.values():
            chain.structure.add_unknowns(*self.unattributed[:MAX_PROBLEMS])

    def _create_chain(self, given: BoundCall) -> None:
        chain = self._catalog.chain(read_name(given.text("chain_name")))
        if chain.dropped or chain.guards is not None:
            was_in_use, earlier = not chain.dropped and bool(chain.structure.rules), chain.name.span.position
            self._reset(chain)
            if was_in_use:
                chain.structure.add_unknowns(*given.call.guards)
                message = f"this replaces the chain of the same name from {earlier}, which is not checked."
                chain.remarks.append(Remark(given.span, "created-twice", message, Severity.WARNING))
        chain.name = self._catalog.resolved(read_name(given.text("chain_name")))
        chain.guards, chain.attributes = given.call.guards, _attributes(given)
        self._last_built_in[chain] = given.call.unit
        if given.value("rule_set_name") is not None:
            span = given.text("rule_set_name").span
            chain.structure.add_unknowns(Unknown(span, "the rules are in a rule set"))

    def _reset(self, chain: ChainEntry) -> None:
        chain.structure, chain.dropped, chain.problems, chain.remarks = ChainStructure(), False, [], []
        chain.structure.add_unknowns(chain.name.unknown)
        self._drops.pop(chain, None)

    def _chain_being_built(self, given: BoundCall) -> ChainEntry:
        name = read_name(given.text("chain_name"))
        chain = self._catalog.chain(name)
        if name.unknown and chain.guards is None:
            self.unattributed.append(name.unknown)
        if chain.dropped:
            # In Oracle this call would fail, so it can only be meant for the chain as it was.
            chain.dropped = False
            if (drops := self._drops.get(chain)) and self._is_emptied(chain, drops):
                chain.structure = drops.before
        self._drops.pop(chain, None)
        self._last_built_in[chain] = given.call.unit
        return chain

    def _define_step(self, given: BoundCall) -> None:
        chain, name = self._chain_being_built(given), read_name(given.text("step_name"))
        chain.structure.add_unknowns(*(_extra_guard(chain, given) or [name.unknown]))
        undefined = chain.structure.undefined_steps.pop(name.key, None)
        chain.structure.steps[name.key] = Entry(
            "step", name, _attributes(given) | (undefined.attributes if undefined else {})
        )

    def _define_rule(self, given: BoundCall) -> None:
        chain, name = self._chain_being_built(given), read_name(given.text("rule_name"))
        rule = RuleEntry(given.text("condition"), given.text("action"), given.text("comments").value)
        unknowns = [rule.condition.unknown, rule.action.unknown, name.unknown]
        chain.structure.add_unknowns(*(_extra_guard(chain, given) or unknowns))
        chain.structure.rules[name.key or object()] = rule

    def _alter_steps(self, given: BoundCall) -> None:
        chain, written = self._chain_being_built(given), given.text("attribute")
        attribute = written.value.strip().lower().replace("paused_", "pause_")
        value = given.value("value" if "value" in given.given else "char_value")
        names = read_names(given.text("step_name"))
        # Of all attributes, only SKIP bears on the verdict.
        if written.unknown or attribute == "skip":
            unknowns = [written.unknown, unknown_in(value), *(name.unknown for name in names)]
            chain.structure.add_unknowns(*(_extra_guard(chain, given) or unknowns))
        if attribute not in _STEP_ATTRIBUTES and not written.unknown:
            advice = suggest(attribute, map(str.upper, _STEP_ATTRIBUTES), "attributes")
            message = f"a step has no attribute '{written.value}'. {advice}"
            chain.problems.append(written.span.problem(message))
        elif attribute in STEP_FLAGS and not isinstance(value, bool) and not unknown_in(value):
            message = f"{attribute.upper()} wants TRUE or FALSE, without quotes."
            chain.problems.append(given.span.problem(message))
        elif unknown := next(filter(None, [*_extra_guard(chain, given), *(n.unknown for n in names)]), None):
            message = f"this is left out, since {unknown.reason}."
            chain.remarks.append(Remark(given.span, "attribute", message))
        else:
            for name in names:
                step = chain.structure.steps.get(name.key)
                (step.attributes if step else chain.structure.altered(name))[attribute] = value

    def _drop_part(self, given: BoundCall, parameter: str) -> None:
        chain = self._catalog.chains.get(self._catalog.resolved(read_name(given.text("chain_name"))).key)
        if chain is None or chain.dropped:
            return
        parts = chain.structure.steps if parameter == "step_name" else chain.structure.rules
        if parts:
            name = read_name(given.text(parameter))
            drops, in_later_unit = self._drops.get(chain), given.call.unit != self._last_built_in.get(chain)
            if drops is None or (
                in_later_unit and not drops.in_later_unit and not self._is_emptied(chain, drops)
            ):
                self._drops[chain] = _PendingDrops(chain.structure.copy(), in_later_unit)
            if name.unknown or name.key in parts:
                chain.structure.add_unknowns(*(_extra_guard(chain, given) or [name.unknown]))
            elif parameter == "rule_name" and name.key.startswith("SCHED_RULE$"):
                reason = "only the database knows which rule it gave this name"
                chain.structure.add_unknowns(Unknown(name.span, reason))
            parts.pop(name.key, None)

    def _drop_chains(self, given: BoundCall) -> None:
        for name in read_names(given.text("chain_name")):
            if chain := self._catalog.chains.get(self._catalog.resolved(name).key):
                chain.dropped, drops = True, self._drops.get(chain)
                if drops and drops.in_later_unit:
                    chain.structure = self._drops.pop(chain).before

    def _is_emptied(self, chain: ChainEntry, drops: _PendingDrops) -> bool:
        before, after = drops.before, chain.structure
        if chain.dropped and len(after.unknowns) > len(before.unknowns):
            return True
        return (bool(before.rules) and not after.rules) or (bool(before.steps) and not after.steps)

    def _confirm_drops(self, name: OracleName) -> None:
        """Treat the pending drops from a chain as intended, since the chain is now being put to use."""
        if chain := self._catalog.chains.get(self._catalog.resolved(name).key):
            self._drops.pop(chain, None)

    def _create(self, given: BoundCall, kind: Kind) -> None:
        name = self._catalog.resolved(read_name(given.text(f"{kind.replace(' ', '_')}_name")))
        earlier = self._catalog.others.get((kind, name.key))
        unknown = given.call.guards[-1] if earlier and given.call.guards else name.unknown
        self._catalog.others[kind, name.key] = Entry(
            kind, name, _attributes(given), unknown=unknown, session_zone=given.call.session_zone
        )
        if kind == "job":
            self._confirm_drops(read_name(given.text("job_action")))

    def _add_part(self, given: BoundCall, owner: Kind, kind: Kind) -> None:
        for name in read_names(given.text(f"{owner}_name")):
            if entry := self._catalog.find(owner, name):
                entry.parts.append(Entry(kind, name._replace(span=given.span), _attributes(given)))
            else:
                reason = f"the script does not create the {owner} {name.written}"
                message = f"this {kind} is left out, since {reason}."
                self._catalog.remarks.append(Remark(given.span, kind, message))

    def _set(self, given: BoundCall, attribute: str, value: Value) -> None:
        for name in read_names(given.text("name")):
            entry = next(filter(None, (self._catalog.find(kind, name) for kind in get_args(Kind))), None)
            if entry is None:
                continue
            if attribute == "event_spec":
                entry.attributes |= {"event_condition": value, "queue_spec": given.value("value2")}
            else:
                entry.attributes[attribute] = value
            # A job with no start gets one when it is enabled.
            gets_a_start = attribute == "enabled" and value and entry.attributes.get("start_date") is None
            if attribute == "start_date" or gets_a_start:
                entry.session_zone = given.call.session_zone
            if attribute == "enabled" and value:
                self._confirm_drops(name)


def _attributes(given: BoundCall) -> dict[str, Value]:
    return {name: each.value for name, each in given.given.items()}


def _extra_guard(chain: ChainEntry, given: BoundCall) -> Sequence[Unknown | None]:
    """Return the outermost condition, if any, that guards this call but not the creation of the chain."""
    return [guard for guard in given.call.guards if guard not in (chain.guards or ())][:1]

"""Make the calls of a script, in order, on a catalog."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from chainflow.analysis.findings import Severity
from chainflow.definitions.loader import MAX_PROBLEMS
from chainflow.oracle.catalog.entries import Catalog, ChainEntry, Entry, Kind, Remark, RuleEntry, Shape
from chainflow.oracle.catalog.signatures import Arguments, bind
from chainflow.oracle.plsql.evaluation import doubt_of
from chainflow.oracle.plsql.interpreter import Call
from chainflow.oracle.plsql.names import Name, read_name, read_names
from chainflow.oracle.plsql.source import Doubt, Text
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


def replay(calls: Iterable[Call | Doubt], catalog: Catalog) -> None:
    player = _Player(catalog)
    for call in calls:
        if isinstance(call, Doubt):
            player.unplaced.append(call)
        elif len(catalog.problems) < MAX_PROBLEMS:
            try:
                if arguments := bind(call):
                    player.make(arguments)
            except InvalidDefinition as error:
                catalog.problems += [problem for problem in error.problems if problem not in catalog.problems]
    player.finish()


@dataclass
class _Drops:
    """Drops from a chain that nothing has followed yet, so that they may prove to be a tear-down."""

    before: Shape
    # Whether they stand outside the block that defined it.
    are_apart: bool


class _Player:
    def __init__(self, catalog: Catalog) -> None:
        # Changes that may have been made to any chain.
        self.unplaced: list[Doubt] = []
        self._catalog = catalog
        self._drops: dict[ChainEntry, _Drops] = {}
        self._last_built_in: dict[ChainEntry, int] = {}

    def make(self, given: Arguments) -> None:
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
                self._use(read_name(given.text("chain_name")))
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
            if self._is_gutted(chain, drops):
                chain.shape, chain.dropped = drops.before, True
        if self.unplaced and not self._catalog.chains:
            self._catalog.chain(read_name(Text.doubted(self.unplaced[0])))
        for chain in self._catalog.chains.values():
            chain.shape.doubt(*self.unplaced[:MAX_PROBLEMS])

    def _create_chain(self, given: Arguments) -> None:
        chain = self._catalog.chain(read_name(given.text("chain_name")))
        if chain.dropped or chain.guards is not None:
            was_in_use, earlier = not chain.dropped and bool(chain.shape.rules), chain.name.place.position
            self._start_anew(chain)
            if was_in_use:
                chain.shape.doubt(*given.call.guards)
                message = f"this replaces the chain of the same name from {earlier}, which is not checked."
                chain.remarks.append(Remark(given.place, "created-twice", message, Severity.WARNING))
        chain.name = self._catalog.resolved(read_name(given.text("chain_name")))
        chain.guards, chain.attributes = given.call.guards, _attributes(given)
        self._last_built_in[chain] = given.call.unit
        if given.value("rule_set_name") is not None:
            chain.shape.doubt(Doubt(given.text("rule_set_name").place, "the rules are in a rule set"))

    def _start_anew(self, chain: ChainEntry) -> None:
        chain.shape, chain.dropped, chain.problems, chain.remarks = Shape(), False, [], []
        chain.shape.doubt(chain.name.doubt)
        self._drops.pop(chain, None)

    def _building(self, given: Arguments) -> ChainEntry:
        name = read_name(given.text("chain_name"))
        chain = self._catalog.chain(name)
        if name.doubt and chain.guards is None:
            self.unplaced.append(name.doubt)
        if chain.dropped:
            # In Oracle this call would fail, so it can only be meant for the chain as it was.
            chain.dropped = False
            if (drops := self._drops.get(chain)) and self._is_gutted(chain, drops):
                chain.shape = drops.before
        self._drops.pop(chain, None)
        self._last_built_in[chain] = given.call.unit
        return chain

    def _define_step(self, given: Arguments) -> None:
        chain, name = self._building(given), read_name(given.text("step_name"))
        chain.shape.doubt(*(_uncertainty(chain, given) or [name.doubt]))
        stray = chain.shape.strays.pop(name.key, None)
        chain.shape.steps[name.key] = Entry(
            "step", name, _attributes(given) | (stray.attributes if stray else {})
        )

    def _define_rule(self, given: Arguments) -> None:
        chain, name = self._building(given), read_name(given.text("rule_name"))
        rule = RuleEntry(given.text("condition"), given.text("action"), given.text("comments").value)
        doubts = [rule.condition.doubt, rule.action.doubt, name.doubt]
        chain.shape.doubt(*(_uncertainty(chain, given) or doubts))
        chain.shape.rules[name.key or object()] = rule

    def _alter_steps(self, given: Arguments) -> None:
        chain, written = self._building(given), given.text("attribute")
        attribute = written.value.strip().lower().replace("paused_", "pause_")
        value = given.value("value" if "value" in given.given else "char_value")
        names = read_names(given.text("step_name"))
        # Of all attributes, only SKIP bears on the verdict.
        if written.doubt or attribute == "skip":
            doubts = [written.doubt, doubt_of(value), *(name.doubt for name in names)]
            chain.shape.doubt(*(_uncertainty(chain, given) or doubts))
        if attribute not in _STEP_ATTRIBUTES and not written.doubt:
            advice = suggest(attribute, map(str.upper, _STEP_ATTRIBUTES), "attributes")
            chain.problems.append(
                written.place.problem(f"a step has no attribute '{written.value}'. {advice}")
            )
        elif attribute in STEP_FLAGS and not isinstance(value, bool) and not doubt_of(value):
            chain.problems.append(
                given.place.problem(f"{attribute.upper()} wants TRUE or FALSE, without quotes.")
            )
        elif doubt := next(
            filter(None, [*_uncertainty(chain, given), *(name.doubt for name in names)]), None
        ):
            chain.remarks.append(Remark(given.place, "attribute", f"this is left out, since {doubt.reason}."))
        else:
            for name in names:
                step = chain.shape.steps.get(name.key)
                (step.attributes if step else chain.shape.altered(name))[attribute] = value

    def _drop_part(self, given: Arguments, parameter: str) -> None:
        chain = self._catalog.chains.get(self._catalog.resolved(read_name(given.text("chain_name"))).key)
        if chain is None or chain.dropped:
            return
        parts = chain.shape.steps if parameter == "step_name" else chain.shape.rules
        if parts:
            name = read_name(given.text(parameter))
            drops, is_apart = self._drops.get(chain), given.call.unit != self._last_built_in.get(chain)
            if drops is None or (is_apart and not drops.are_apart and not self._is_gutted(chain, drops)):
                self._drops[chain] = _Drops(chain.shape.copy(), is_apart)
            if name.doubt or name.key in parts:
                chain.shape.doubt(*(_uncertainty(chain, given) or [name.doubt]))
            elif parameter == "rule_name" and name.key.startswith("SCHED_RULE$"):
                chain.shape.doubt(Doubt(name.place, "only the database knows which rule it gave this name"))
            parts.pop(name.key, None)

    def _drop_chains(self, given: Arguments) -> None:
        for name in read_names(given.text("chain_name")):
            if chain := self._catalog.chains.get(self._catalog.resolved(name).key):
                chain.dropped, drops = True, self._drops.get(chain)
                if drops and drops.are_apart:
                    chain.shape = self._drops.pop(chain).before

    def _is_gutted(self, chain: ChainEntry, drops: _Drops) -> bool:
        before, after = drops.before, chain.shape
        if chain.dropped and len(after.doubts) > len(before.doubts):
            return True
        return (bool(before.rules) and not after.rules) or (bool(before.steps) and not after.steps)

    def _use(self, name: Name) -> None:
        """What was dropped from a chain before it is put to use was meant to go."""
        if chain := self._catalog.chains.get(self._catalog.resolved(name).key):
            self._drops.pop(chain, None)

    def _create(self, given: Arguments, kind: Kind) -> None:
        name = self._catalog.resolved(read_name(given.text(f"{kind.replace(' ', '_')}_name")))
        earlier = self._catalog.others.get((kind, name.key))
        doubt = given.call.guards[-1] if earlier and given.call.guards else name.doubt
        self._catalog.others[kind, name.key] = Entry(
            kind, name, _attributes(given), doubt=doubt, session_zone=given.call.session_zone
        )
        if kind == "job":
            self._use(read_name(given.text("job_action")))

    def _add_part(self, given: Arguments, owner: Kind, kind: Kind) -> None:
        for name in read_names(given.text(f"{owner}_name")):
            if entry := self._catalog.find(owner, name):
                entry.parts.append(Entry(kind, name._replace(place=given.place), _attributes(given)))
            else:
                message = (
                    f"this {kind} is left out, since the script does not create the {owner} {name.written}."
                )
                self._catalog.remarks.append(Remark(given.place, kind, message))

    def _set(self, given: Arguments, attribute: str, value: Value) -> None:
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
                self._use(name)


def _attributes(given: Arguments) -> dict[str, Value]:
    return {name: each.value for name, each in given.given.items()}


def _uncertainty(chain: ChainEntry, given: Arguments) -> Sequence[Doubt | None]:
    """The outermost reason, if any, why the chain may exist without this call having been made."""
    return [guard for guard in given.call.guards if guard not in (chain.guards or ())][:1]

"""`ChainFile` is the schema of a chain file, and `Chain` is the checked chain that such a file defines."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, SkipValidation

from chainflow.definitions.approval_guards import ApprovalGuards
from chainflow.definitions.calendars import ScheduleField
from chainflow.definitions.deadlines import Deadline
from chainflow.definitions.document import Document
from chainflow.definitions.fields import MAX_NAME_LENGTH, AnyCase, Connection, Duration, Name, Tags, Text
from chainflow.definitions.jobs import Job, JobDefaults
from chainflow.definitions.layers import Keys
from chainflow.definitions.model import Model, optional_keys
from chainflow.definitions.needs import Needs, business_date_param
from chainflow.definitions.notifications import Subscriptions
from chainflow.definitions.params import Param, ParamName
from chainflow.definitions.properties import Checks, read_properties
from chainflow.definitions.rehearsal import Rehearsal
from chainflow.definitions.steps import Step, StepDefaults
from chainflow.definitions.workdays import WrittenCalendars
from chainflow.protocols.errors import BadInput, Position, Problem
from chainflow.protocols.records import Attribution
from chainflow.rules.step_names import StepNames
from chainflow.rules.syntax import RuleSet

MAX_STEPS = 50_000


def _reject_plain_text(step: Any) -> Any:
    if isinstance(step, str):
        if (key := step.partition(":")[0]) != step and key in Step.model_fields:
            raise ValueError(f"YAML reads '{key}:' as part of a text. Put a space after the colon.")
        raise ValueError(f"a step says what kind of work it is. Write it like {{run: {json.dumps(step)}}}.")
    return {} if step is None else step


class OwnDefaults(Model):
    """These are the keys that a chain's steps and jobs have unless they give their own."""

    step: StepDefaults | None = None
    job: JobDefaults | None = None


class ChainFile(Checks):
    chain: Name | None = Field(None, description="The chain's name. By default, the file's.")
    description: Text | None = None
    owner: Name | None = Field(None, description="The team or the person that answers for it.")
    tags: Tags = Field((), description="Words to select it by.")
    enabled: bool = True
    max_parallel: int | None = Field(None, ge=1, description="How many steps may work at once.")
    restartable: bool = True
    start_limit: int | None = Field(None, ge=1, description="How many runs one instance may have.")
    serial: bool = Field(False, description="Hold an instance until the earlier ones are done with.")
    on_stall: Annotated[Literal["error", "wait"], AnyCase] = Field(
        "error", description="`wait` says that stalling for an operator is intended."
    )
    connection: Connection | None = Field(None, description="Where the subqueries of rules run.")
    evaluation_interval: Duration | None = Field(None, description="How often outside facts are read again.")
    notify: Subscriptions | None = None
    deadline: Deadline | None = None
    rehearsal: Rehearsal | None = None
    params: dict[ParamName, Param] = {}
    date_param: str | None = Field(
        None, description="Which parameter is the business date, if several could be."
    )
    dates: ScheduleField | None = Field(
        None, description="Its business dates, where no job's schedule tells them."
    )
    needs: Needs = Field((), description="The chains that must have succeeded first, by business date.")
    on_stale: Annotated[Literal["keep", "rerun"], AnyCase] = Field(
        "keep", description="`rerun` redoes an instance once something that it needed has been redone."
    )
    defaults: OwnDefaults | None = None
    steps: dict[Name, Annotated[Step, BeforeValidator(_reject_plain_text)]] = Field(min_length=1)
    # Read apart from the rest, so that mistakes in rules are found even where a step is wrong.
    rules: SkipValidation[str | list[str]] = Field(description="One 'condition -> action' to a line.")
    jobs: dict[Name, Job] = {}


ChainDefaults: Any = optional_keys(
    "ChainDefaults", ChainFile, without=("chain", "defaults", "steps", "rules", "properties", "needs", "jobs")
)


class Inherited(NamedTuple):
    """This is what a chain takes from beyond its own keys, apart from programs. A run is pinned to it too."""

    profile: str | None = None
    # Only those that it uses.
    vars: Mapping[str, str] = {}
    # Each default that applies, as its path in the chain and its value.
    defaults: Sequence[tuple[Keys, Any]] = ()
    # Those that its templates name.
    calendars: Mapping[str, WrittenCalendars] = {}
    # The path and the text of each `sql_file`, by the name that its step gives.
    sql_files: Mapping[str, tuple[str, str]] = {}

    def as_json(self) -> dict[str, Any] | None:
        return {name: value for name, value in self._asdict().items() if value} or None


@dataclass(frozen=True, eq=False)
class Chain:
    """This is a valid chain, with its rules parsed and its programs and nested chains resolved."""

    spec: ChainFile
    document: Document
    rule_set: RuleSet
    # Each is merged with its program, if it has one.
    steps: Mapping[str, Step]
    # The programs that it uses, as they were written.
    programs: Mapping[str, Any]
    # The chain that each `chain` step runs.
    children: Mapping[str, "Chain"] = field(default_factory=dict)
    inherited: Inherited = field(default_factory=Inherited)
    # The vars in force when it was read. A chain from the store knows only those that it uses.
    vars: Mapping[str, str] = field(default_factory=dict)
    # For each default that was left out because its value does not suit this chain, why.
    unsuitable_defaults: Sequence[Problem] = ()

    @cached_property
    def name(self) -> str:
        return chain_name(self.document)

    @property
    def profile(self) -> str | None:
        return self.inherited.profile

    @property
    def attribution(self) -> Attribution:
        return Attribution(self.spec.owner, self.spec.tags, self.profile)

    @property
    def file(self) -> str:
        return self.document.file

    @cached_property
    def digest(self) -> str:
        """Return a hash of everything that a run is pinned to."""
        children = {step: child.digest for step, child in self.children.items()}
        inherited = filter(None, [self.inherited.as_json()])
        pinned = json.dumps(
            [self.file, self.document.text, self.programs, children, *inherited], sort_keys=True
        )
        return hashlib.sha256(pinned.encode()).hexdigest()

    @cached_property
    def date_param(self) -> str | None:
        """Return the parameter that holds the business date, if the chain has one."""
        return business_date_param(self.spec.params, self.spec.date_param)

    @cached_property
    def names(self) -> StepNames:
        return StepNames(self.steps)

    @cached_property
    def approvals(self) -> tuple[str, ...]:
        """Return the `approve` steps, and the `chain` steps that have one anywhere inside."""
        return tuple(
            name
            for name, step in self.steps.items()
            if step.approve or (name in self.children and self.children[name].approvals)
        )

    @cached_property
    def guards(self) -> ApprovalGuards:
        properties, _ = read_properties(self.document, self.rule_set.steps)
        return ApprovalGuards(self.rule_set, self.approvals, properties.values())

    def describe_approval(self, step: str) -> str | None:
        """Say that the step is an approval or holds one, if that is so."""
        if step not in self.approvals:
            return None
        return f"{step} {'holds' if step in self.children else 'is'} an approval"

    def deadlines(self, job: str | None) -> dict[str | None, Deadline]:
        """Return the deadlines of a job's runs by step, with None for the whole run. A job's replaces its chain's."""
        of_job = self.spec.jobs[job].deadline if job and job in self.spec.jobs else None
        every = [
            (None, of_job or self.spec.deadline),
            *((n, step.deadline) for n, step in self.steps.items()),
        ]
        return {name: deadline for name, deadline in every if deadline}

    def rule_position(self, line: int) -> Position:
        """Return the position of the rule on this line or, for line 0, of the rules as a whole."""
        if not line:
            return self.document.key_position(["rules"])
        source = self.document.lines[line - 1]
        column = self._columns.get(line) or len(source) - len(source.lstrip()) + 1
        return self.document.position(line, column, len(source.rstrip()) - column + 1)

    @cached_property
    def _columns(self) -> dict[int, int]:
        return {rule.line: rule.column for rule in reversed(self.rule_set.rules)}

    def step_named(self, name: str) -> str:
        """Return the declared spelling of a step's name that a person typed. Raises BadInput."""
        if (declared := self.names.find(name)) is None:
            raise BadInput(f"in {self.name}, {self.names.unknown_message(name)}")
        return declared

    def chain_step_of(self, name: str) -> str | None:
        """Return the `chain` step that has this name, or that has a part of this name, like `step[north]`."""
        if (step := self.names.find(name)) in self.children:
            return step
        wholes = (
            self._partitioned_chain_step(name[:index]) for index, char in enumerate(name) if char == "["
        )
        return next(filter(None, wholes), None)

    def _partitioned_chain_step(self, name: str) -> str | None:
        step = self.names.find(name)
        return step if step and step in self.children and self.steps[step].partition else None

    def child(self, name: str) -> "Chain":
        """Return the chain that a `chain` step runs, or one of its parts."""
        return self.children[self.chain_step_of(name) or name]

    def split_path(self, path: str) -> tuple[str, str | None]:
        """Return the step that a path begins with and, for `outer.inner` or `outer[part].inner`, the rest of it."""
        part, _, inner = path.partition("].")
        if inner and not self.names.find(path) and "[" in part:
            step, _, label = part.partition("[")
            if whole := self._partitioned_chain_step(step):
                return f"{whole}[{label}]", inner
        outer, _, inner = path.partition(".")
        if inner and not self.names.find(path) and self.names.find(outer) in self.children:
            return self.step_named(outer), inner
        return self.step_named(path), None


def chain_name(document: Document) -> str:
    """Return the name that a file gives its chain, even if the rest of the file is invalid."""
    name = document.data.get("chain") if isinstance(document.data, dict) else None
    return (
        name if isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH else PurePath(document.file).stem
    )

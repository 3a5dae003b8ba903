"""List the procedures of DBMS_SCHEDULER, and bind a call's arguments to their parameters."""

from collections.abc import Mapping
from typing import NamedTuple

from chainflow.oracle.plsql.evaluation import as_text
from chainflow.oracle.plsql.interpreter import SchedulerCall
from chainflow.oracle.plsql.source import SourceSpan, Text
from chainflow.oracle.plsql.syntax import SCHEDULER, Value
from chainflow.protocols.errors import InvalidDefinition, suggest

_JOB_TYPES = "CHAIN PLSQL_BLOCK STORED_PROCEDURE EXECUTABLE EXTERNAL_SCRIPT SQL_SCRIPT BACKUP_SCRIPT"

_INLINE = "job_name job_type job_action number_of_arguments?"
_CALENDAR = "start_date? repeat_interval? end_date?"
_EVENT = "start_date? event_condition? queue_spec end_date?"
_COMMON = "job_class? enabled? auto_drop? comments?"
_REMOTE = "credential_name? destination_name?"

# Each form of a procedure lists its parameters in order. Those with `?` have a default.
_FORMS = {
    "CREATE_CHAIN": ["chain_name rule_set_name? evaluation_interval? comments?"],
    "DEFINE_CHAIN_STEP": ["chain_name step_name program_name"],
    "DEFINE_CHAIN_EVENT_STEP": [
        "chain_name step_name event_schedule_name timeout?",
        "chain_name step_name event_condition queue_spec timeout?",
    ],
    "DEFINE_CHAIN_RULE": ["chain_name condition action rule_name? comments?"],
    "ALTER_CHAIN": ["chain_name step_name attribute value", "chain_name step_name attribute char_value"],
    "DROP_CHAIN_RULE": ["chain_name rule_name force?"],
    "DROP_CHAIN_STEP": ["chain_name step_name force?"],
    "DROP_CHAIN": ["chain_name force?"],
    "RUN_CHAIN": ["chain_name start_steps? job_name?", "chain_name step_state_list job_name?"],
    "CREATE_PROGRAM": ["program_name program_type program_action number_of_arguments? enabled? comments?"],
    "DEFINE_PROGRAM_ARGUMENT": [
        "program_name argument_position argument_name? argument_type default_value? out_argument?"
    ],
    "DEFINE_METADATA_ARGUMENT": ["program_name metadata_attribute argument_position argument_name?"],
    "CREATE_SCHEDULE": ["schedule_name start_date? repeat_interval end_date? comments?"],
    "CREATE_EVENT_SCHEDULE": [f"schedule_name {_EVENT} comments?"],
    "CREATE_FILE_WATCHER": [
        "file_watcher_name directory_path file_name credential_name destination? min_file_size?"
        " steady_state_duration? comments? enabled?"
    ],
    "CREATE_JOB": [
        f"{_INLINE} {_CALENDAR} {_COMMON} {_REMOTE}",
        f"{_INLINE} {_EVENT} {_COMMON} {_REMOTE}",
        f"job_name schedule_name job_type job_action number_of_arguments? {_COMMON} {_REMOTE}",
        f"job_name program_name {_CALENDAR} {_COMMON} job_style? {_REMOTE}",
        f"job_name program_name schedule_name {_COMMON} job_style? {_REMOTE}",
        f"job_name program_name {_EVENT} {_COMMON} job_style? {_REMOTE}",
    ],
    "DROP_JOB": ["job_name force? defer? commit_semantics?"],
    "ADD_JOB_EMAIL_NOTIFICATION": ["job_name recipients sender? subject? body? events? filter_condition?"],
    "CREATE_CREDENTIAL": ["credential_name username password database_role? windows_domain? comments?"],
    "SET_ATTRIBUTE": ["name attribute value value2?"],
    "SET_ATTRIBUTE_NULL": ["name attribute"],
    "SET_SCHEDULER_ATTRIBUTE": ["attribute value"],
    "ENABLE": ["name commit_semantics?"],
    "DISABLE": ["name force? commit_semantics?"],
}
# These exist, but have no bearing on what a chain is.
_OTHERS = """
    ADD_AGENT_CERT ADD_EVENT_QUEUE_SUBSCRIBER ADD_GROUP_MEMBER ADD_TO_INCOMPATIBILITY ADD_WINDOW_GROUP_MEMBER
    ALTER_RUNNING_CHAIN ANALYZE_CHAIN AUTO_PURGE CLOSE_WINDOW COPY_JOB CREATE_CALENDAR_STRING
    CREATE_DATABASE_DESTINATION CREATE_GROUP CREATE_INCOMPATIBILITY CREATE_JOBS CREATE_JOB_CLASS CREATE_RESOURCE
    CREATE_WINDOW CREATE_WINDOW_GROUP DEFINE_ANYDATA_ARGUMENT DELETE_FILE DROP_AGENT_DESTINATION DROP_CREDENTIAL
    DROP_DATABASE_DESTINATION DROP_FILE_WATCHER DROP_GROUP DROP_INCOMPATIBILITY DROP_JOB_CLASS DROP_PROGRAM
    DROP_PROGRAM_ARGUMENT DROP_RESOURCE DROP_SCHEDULE DROP_WINDOW DROP_WINDOW_GROUP END_DETACHED_JOB_RUN
    EVALUATE_CALENDAR_STRING EVALUATE_RUNNING_CHAIN DUMP_IN_MEMORY_TRACE GENERATE_JOB_NAME GET_AGENT_INFO
    GET_AGENT_VERSION GET_ATTRIBUTE GET_FILE GET_SCHEDULER_ATTRIBUTE OPEN_WINDOW
    PURGE_LOG PUT_FILE REMOVE_EVENT_QUEUE_SUBSCRIBER REMOVE_FROM_INCOMPATIBILITY REMOVE_GROUP_MEMBER
    REMOVE_JOB_EMAIL_NOTIFICATION REMOVE_WINDOW_GROUP_MEMBER RESET_JOB_ARGUMENT_VALUE RESOLVE_CALENDAR_STRING
    RESOLVE_NAME RUN_JOB SET_AGENT_REGISTRATION_PASS SET_JOB_ANYDATA_VALUE SET_JOB_ARGUMENT_VALUE
    SET_JOB_ATTRIBUTES SET_RESOURCE_CONSTRAINT STOP_JOB
"""
# The manual leaves these out, but the package has them, and Oracle's own generated DDL calls the first.
_UNDOCUMENTED = """
    DISABLE1_CALENDAR_CHECK CHECK_SYS_PRIVS FILE_WATCH_FILTER GENERATE_EVENT_LIST GET_CHAIN_RULE_ACTION
    GET_CHAIN_RULE_CONDITION GET_DEFAULT_VALUE GET_JOB_STEP_CF GET_SYS_TIME_ZONE_NAME GET_VARCHAR2_VALUE
    IS_SCHEDULER_CREATED_AGENT SHOW_ERRORS STIME SUBMIT_REMOTE_EXTERNAL_JOB
"""
_EXISTING = frozenset({*_FORMS, *_OTHERS.split(), *_UNDOCUMENTED.split()})


class BoundArgument(NamedTuple):
    """The value of an argument, and where it was written."""

    value: Value
    span: SourceSpan


class BoundCall:
    """A call with its arguments by the names of their parameters."""

    def __init__(self, call: SchedulerCall, given: Mapping[str, BoundArgument]) -> None:
        self.call = call
        self.span = call.invocation.span
        self.given = given

    def value(self, name: str) -> Value:
        return self.given[name].value if name in self.given else None

    def text(self, name: str) -> Text:
        """Return an argument as text, which is empty for NULL."""
        return as_text(*self.given.get(name, (None, self.span)))


def bind(call: SchedulerCall) -> BoundCall | None:
    """Bind a call, or return None if it has no bearing on chains. Raises InvalidDefinition if it cannot compile."""
    procedure, span = call.invocation.parts[-1], call.invocation.span
    if procedure not in _EXISTING:
        advice = suggest(procedure, sorted(_EXISTING), "procedures")
        raise span.error(f"{SCHEDULER} has no procedure {procedure}. {advice}")
    forms = _FORMS.get(procedure, [])
    mistakes = []
    for form in forms:
        try:
            return BoundCall(call, _bind_form(call, form.split()))
        except InvalidDefinition as mistake:
            mistakes.append((_count_unknown_names(call, form), mistake))
    if mistakes:
        raise min(mistakes, key=lambda each: each[0])[1]
    return None


def _bind_form(call: SchedulerCall, form: list[str]) -> dict[str, BoundArgument]:
    procedure, names = call.invocation.parts[-1], [name.rstrip("?") for name in form]
    given: dict[str, BoundArgument] = {}
    has_named = False
    for index, (argument, value) in enumerate(zip(call.invocation.arguments, call.values, strict=True)):
        has_named |= bool(argument.name)
        if has_named and not argument.name:
            raise argument.span.error("this argument follows a named one, so it needs its name too.")
        if not argument.name and index >= len(names):
            raise argument.span.error(f"this is one argument too many. {procedure} takes {', '.join(names)}.")
        name = (argument.name or names[index]).lower()
        if name not in names:
            advice = suggest(name, names, "parameters")
            raise argument.span.error(f"{procedure} has no parameter '{name}'. {advice}")
        if name in given:
            raise argument.span.error(f"'{name}' is given twice. Remove one.")
        given[name] = BoundArgument(value, argument.value.span)
        if not argument.name and _suits_another_form(name, value):
            raise argument.span.error(f"this cannot be the {name} of {procedure}. Name the arguments.")
    if missing := [name for name in form if name not in given and not name.endswith("?")]:
        raise call.invocation.span.error(f"{procedure} also needs {' and '.join(missing)}.")
    return given


def _suits_another_form(parameter: str, value: Value) -> bool:
    """Return whether the value's type rules this overload out, as it would in Oracle."""
    if not isinstance(value, Text) or value.unknown:
        return False
    if parameter == "job_type":
        return value.value.strip().upper() not in _JOB_TYPES.split()
    return parameter == "timeout" or (parameter == "end_date" and not value.value[:1].isdigit())


def _count_unknown_names(call: SchedulerCall, form: str) -> int:
    names = form.replace("?", "").upper().split()
    return sum(argument.name not in (None, *names) for argument in call.invocation.arguments)

"""A need says which instances of another chain must have succeeded before an instance of this one starts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from chainflow import templates
from chainflow.definitions.fields import AnyCase, Duration, Name, Text, read_template
from chainflow.definitions.model import KnownNames, Mistake, Model, describe_value
from chainflow.definitions.params import Param
from chainflow.protocols.errors import TextError, suggest
from chainflow.protocols.formats import read_date

MAX_NEEDS = 1000

DateWord = Literal["same", "latest", "previous", "week", "month", "quarter", "year"]
DATE_WORDS: tuple[str, ...] = get_args(DateWord)
PERIODS = ("week", "month", "quarter", "year")


def _check_template(text: str, info: ValidationInfo) -> str:
    params = KnownNames.of(info).params
    if "planned" in templates.names_used(text):
        raise TextError(
            "a need goes by the business date, and cannot see 'planned'. Use the parameter that holds the date.",
            text.index("planned"),
            len("planned"),
        )
    return read_template(text, info, params)


def _check_date_template(text: str, info: ValidationInfo) -> str:
    text = _check_template(text, info)
    return text if templates.is_template(text) else read_date(text).isoformat()


_DateTemplate = Annotated[Text, AfterValidator(_check_date_template)]


class DateRange(Model):
    first: _DateTemplate = Field(alias="from", description="A template that gives the first date.")
    last: _DateTemplate = Field(alias="to", description="A template that gives the last date.")


def _read_need_date(value: Any, info: ValidationInfo) -> DateRange | str:
    if isinstance(value, dict):
        return DateRange.model_validate(value, context=info.context)
    if not isinstance(value, str):
        raise ValueError(
            f"'date' is one date or {{from: ..., to: ...}}, but this is {describe_value(value)}."
        )
    if (word := value.strip().lower()) in DATE_WORDS:
        return word
    if templates.is_template(value) or word[:4].isdigit():
        return _check_date_template(value, info)
    raise ValueError(
        f"{describe_value(value)} is not a date that a need can have. {suggest(word, DATE_WORDS, 'words')}"
        ' A template also works, like "{{ day | add_days(-1) }}".'
    )


class Need(Model):
    chain: Name = Field(description="The chain that must have succeeded.")
    date: Annotated[
        DateRange | str, PlainValidator(_read_need_date, json_schema_input_type=DateWord | str | DateRange)
    ] = Field("same", description="For which of its dates: a word, a template, or {from, to}.")
    params: dict[str, Annotated[Text, AfterValidator(_check_template)]] = Field(
        {}, description="Its further identifying parameters. Default: ours, or else all that its jobs plan."
    )
    if_unplanned: Annotated[Literal["error", "skip"], AnyCase] = Field(
        "error", description="`skip` drops the need on a date for which the other chain is not planned."
    )
    timeout: Duration | None = Field(None, description="A run that has waited so long fails with 124.")

    @model_validator(mode="before")
    @classmethod
    def _reject_chain_as_key(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and (key := next(iter(value))) not in cls.model_fields:
            raise Mistake(
                f"a need names its chain under 'chain'. Write it like {{chain: {key}, date: same}}.", key
            )
        return value

    @property
    def uses_planned_dates(self) -> bool:
        """Return whether `date` means nothing unless the other chain's planned dates are known."""
        return isinstance(self.date, DateRange) or self.date in ("latest", "previous", *PERIODS)

    def is_on(self, chain_name: str) -> bool:
        return self.chain.casefold() == chain_name.casefold()


def _expand_short_form(value: Any) -> Any:
    if value is None:
        raise ValueError("this need is empty. Name a chain, or remove the line.")
    return {"chain": value} if isinstance(value, str) else value


def _as_limited_list(value: Any) -> Any:
    if isinstance(value, list) and len(value) > MAX_NEEDS:
        raise ValueError(
            f"{len(value):,} needs are too many. The limit is {MAX_NEEDS:,}; gather some in a chain between."
        )
    return value if isinstance(value, list) else [value]


_NeedField = Annotated[Need, BeforeValidator(_expand_short_form, json_schema_input_type=str | Need)]
Needs = Annotated[
    tuple[_NeedField, ...],
    BeforeValidator(_as_limited_list, json_schema_input_type=_NeedField | list[_NeedField]),
]


def date_params(params: Mapping[str, Param]) -> list[str]:
    """Return the parameters that could hold the business date."""
    return [name for name, param in params.items() if param.identifying and param.type == "date"]


def business_date_param(params: Mapping[str, Param], named: str | None) -> str | None:
    """Return the parameter that holds the business date, if there is one. `named` is the key `date_param`."""
    candidates = [name for name in date_params(params) if named in (None, name)]
    return candidates[0] if len(candidates) == 1 else None


def business_date_advice(params: Mapping[str, Param]) -> str:
    """Say what to write so that a chain with these parameters has a business date."""
    if candidates := date_params(params):
        return f"Say which of its dates that is, like date_param: {candidates[0]}"
    if name := next((name for name, param in params.items() if param.type == "date"), None):
        return f"Remove 'identifying: false' from its parameter '{name}'."
    return 'Give it one, like params: {day: {type: date, default: "{{ planned.date() }}"}}'

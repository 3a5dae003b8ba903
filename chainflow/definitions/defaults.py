"""Work out which defaults a chain's file leaves room for.

The first to give a key wins: the step, its program, the chain's defaults, the profile's, and the workspace's.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from chainflow.definitions.document import Document
from chainflow.definitions.layers import Insertion, Keys
from chainflow.definitions.model import section
from chainflow.definitions.steps import has_kind, kinds_among, repeating_keys, takes_key

# A default for one of these fills in the entries that are missing. Any other key is taken or left as a whole.
_MERGED_BY_ENTRY = ("env", "notify", "params")
_TRUE = ("true", "yes", "on", "1", "t", "y")

_Layer = tuple[Document, Keys]
# Given the keys so far, a key and its value, it tells whether they may be joined.
_Fits = Callable[[Mapping[str, Any], str, Any], bool]


def find_defaults(document: Document, settings: Document) -> Iterator[Insertion]:
    """Yield the values that the chain takes from defaults, and from programs that hold only shared keys."""
    if not isinstance(document.data, dict):
        return
    of_chain = _fill((), document.data, _layers("chain", settings))
    yield from (each for each in of_chain if not _is_second_date(each, document))
    programs, layers = section(settings.data, "programs"), _layers("step", document, settings)
    for name, step in section(document.data, "steps").items():
        if isinstance(step, dict) and (layers or "program" in step):
            yield from _fill_step(("steps", name), step, programs, settings, layers)
    layers = _layers("job", document, settings)
    for name, job in section(document.data, "jobs").items():
        if isinstance(job, dict):
            yield from _fill(("jobs", name), job, layers)


def _is_second_date(default: Insertion, document: Document) -> bool:
    """Tell whether this is a date parameter that the chain never names, beside one of its own."""

    def is_date(param: object) -> bool:
        return isinstance(param, dict) and str(param.get("type")).strip().lower() == "date"

    if len(default.path) != 2 or default.path[0] != "params" or not is_date(default.value):
        return False
    own = section(document.data, "params")
    return any(map(is_date, own.values())) and not _names(document.data, str(default.path[1]))


def _names(data: object, param: str) -> bool:
    """Tell whether a template, a query or a key such as `date_param` refers to the parameter."""
    name = re.escape(param)
    return bool(re.search(rf"\{{[{{%][^}}]*\b{name}\b|:{name}\b|'{name}'", repr(data)))


def _layers(subject: str, *documents: Document) -> list[_Layer]:
    path = ("defaults", subject)
    return [(document, path) for document in documents if _mapping_at(document, path)]


def _fill_step(
    path: Keys, step: dict[str, Any], programs: Mapping[str, Any], settings: Document, layers: list[_Layer]
) -> Iterator[Insertion]:
    program = section(programs, name) if isinstance(name := step.get("program"), str) else {}
    if has_kind(program):
        step = program | step | {"env": section(program, "env") | section(step, "env")}
    if (kind := next(iter(kinds_among(step)), None)) is None:
        return
    if program and not has_kind(program):
        # A program is asked for by name, so a clash with it is an error and not a reason to leave a key out.
        shared: list[_Layer] = [(settings, ("programs", str(name)))]
        yield from _fill(path, step, shared, lambda _, key, __: key != "enabled" and takes_key(kind, key))
        taken = {key: value for key, value in program.items() if takes_key(kind, key)}
        step = taken | step | {"env": section(program, "env") | section(step, "env")}
    yield from _fill(
        path,
        step,
        layers,
        lambda keys, key, value: (
            takes_key(kind, key) and (_is_safe({**keys, key: value}) or not _is_safe(keys))
        ),
    )


def _is_safe(step: Mapping[str, Any]) -> bool:
    """Tell whether the step is never executed again after it has done what cannot be taken back."""
    is_irreversible = _is_true(step.get("once")) or not _is_true(step.get("transaction", "true"))
    repeats = repeating_keys(
        retries=str(step.get("retries", "0")).strip() != "0",
        restart_on_recovery=_is_true(step.get("restart_on_recovery")),
        on_restart=str(step.get("on_restart")).strip().lower(),
    )
    return not (is_irreversible and repeats)


def _is_true(text: object) -> bool:
    return str(text).strip().lower() in _TRUE


def _fill(
    path: Keys, own: Mapping[str, Any], layers: list[_Layer], fits: _Fits = lambda *_: True
) -> Iterator[Insertion]:
    keys = dict(own)
    for source, start in layers:
        for key, value in _mapping_at(source, start).items():
            if not fits(keys, key, value):
                continue
            if key in _MERGED_BY_ENTRY and isinstance(value, dict):
                if isinstance(entries := keys.get(key) or {}, dict):
                    keys[key] = value | entries
                    for name in (name for name in value if name not in entries):
                        yield Insertion((*path, key, name), value[name], source, (*start, key, name))
            elif key not in keys and value is not None:
                keys[key] = value
                yield Insertion((*path, key), value, source, (*start, key))


def _mapping_at(document: Document, path: Keys) -> dict[str, Any]:
    return section(section(document.data, str(path[0])), str(path[1]))

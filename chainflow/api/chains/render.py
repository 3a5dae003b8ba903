"""Give a chain as it finally stands, with its profile, defaults, programs and vars worked in."""

from typing import Any, NamedTuple

from chainflow.api.context import Context
from chainflow.api.serialize import Hidden
from chainflow.definitions.chain import Chain
from chainflow.definitions.layers import Keys, LayeredDocument
from chainflow.definitions.model import section
from chainflow.definitions.variables import VarFiller, Vars
from chainflow.protocols.errors import TextError

# Text under these keys is never rendered.
_VERBATIM = ("shell", "sql", "description", "rules", "properties")


class RenderedChain(NamedTuple):
    """Holds a chain's keys, with every value as text, as in a file."""

    chain: str
    file: str
    profile: str | None
    vars: dict[str, str]
    definition: dict[str, Any]
    # Where each value comes from that the chain does not have in its own place, by its path.
    origins: Hidden[dict[Keys, str]]


def render_chain(context: Context, target: str) -> RenderedChain:
    workspace = context.workspace
    chain = workspace.chain(workspace.find(target)[0])
    inserted = chain.document.insertions if isinstance(chain.document, LayeredDocument) else {}
    origins = {path: f"{each.position.file}:{each.position.line}" for path, each in inserted.items()}
    data = {"chain": chain.name} | {
        key: value for key, value in chain.document.data.items() if key != "defaults"
    }
    data["steps"] = {name: _step(chain, name, origins) for name in chain.steps}
    if "vars" not in chain.spec.params:
        data = _with_vars(data, VarFiller(Vars(chain.inherited.vars)), ())
    return RenderedChain(chain.name, chain.file, chain.profile, dict(chain.inherited.vars), data, origins)


def _step(chain: Chain, name: str, origins: dict[Keys, str]) -> dict[str, Any]:
    own, step = chain.document.data["steps"][name], chain.steps[name]
    program = section(chain.programs, step.program or "") if chain.spec.steps[name].kind == "program" else {}
    keys = {key: value for key, value in (program | own).items() if key not in ("program", "enabled")}
    if env := section(program, "env") | section(own, "env"):
        keys["env"] = env
    for key in program.keys() - own.keys():
        origins["steps", name, key] = f"program {step.program}"
    if step.run and "vars" in str(keys["run"]):
        keys["run"] = list(step.run)  # A var stays one argument, whatever spaces it has.
    return keys


def _with_vars(data: Any, filler: VarFiller, path: Keys) -> Any:
    if isinstance(data, dict):
        # Directly under `steps`, `params`, `jobs` and `env`, the keys are the user's own names.
        are_names = path[-1:] in (("steps",), ("params",), ("jobs",), ("env",))
        return {
            key: value if key in _VERBATIM and not are_names else _with_vars(value, filler, (*path, key))
            for key, value in data.items()
        }
    if isinstance(data, list):
        return [_with_vars(item, filler, path) for item in data]
    try:
        return filler.fill(data) if isinstance(data, str) else data
    except TextError:  # It is no template.
        return data

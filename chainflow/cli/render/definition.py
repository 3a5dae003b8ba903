"""Print a chain as YAML, with a comment on each value that comes from elsewhere."""

from collections.abc import Iterator
from typing import Any

import click
import yaml

from chainflow.api.chains.render import RenderedChain
from chainflow.definitions.layers import Keys


class _Dumper(yaml.SafeDumper):
    """Writes every scalar as plain text where it can, since that is how chain files are read."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, "|" if "\n" in text else None
    ),
)
_Dumper.add_representer(type(None), lambda dumper, _: dumper.represent_dict({}))


def print_definition(rendered: RenderedChain) -> None:
    under = f", under the profile {rendered.profile}" if rendered.profile else ""
    click.echo("\n".join([f"# {rendered.file}{under}", *_lines(rendered.definition, (), rendered.origins)]))


def _lines(mapping: dict[str, Any], path: Keys, origins: dict[Keys, str]) -> Iterator[str]:
    indent = "  " * len(path)
    for key, value in mapping.items():
        here = (*path, key)
        # Only there do quotes tell a number from its text.
        is_typed = key == "args" and len(path) > 1 and path[0] == "steps" and isinstance(value, dict)
        goes_deeper = isinstance(value, dict) and value and here not in origins and not is_typed
        dumper = yaml.SafeDumper if is_typed else _Dumper
        first, *rest = _dump({key: {} if goes_deeper else value}, dumper, is_flat=_is_flat_list(value))
        if goes_deeper:
            yield indent + first.removesuffix(" {}")
            yield from _lines(value, here, origins)
        else:
            yield indent + first + (f"  # {origins[here]}" if here in origins else "")
            yield from (indent + line for line in rest)


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and "->" not in item for item in value)


def _dump(data: dict[str, Any], dumper: type[yaml.SafeDumper], *, is_flat: bool) -> list[str]:
    style = None if is_flat else False
    text = yaml.dump(
        data, Dumper=dumper, default_flow_style=style, sort_keys=False, allow_unicode=True, width=10**9
    )
    return text.removesuffix("...\n").removesuffix("\n").split("\n")

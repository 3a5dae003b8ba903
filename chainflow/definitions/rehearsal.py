"""A chain's `rehearsal` section says what a rehearsal copies, replaces and compares."""

import re
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from chainflow.definitions.fields import Connection, OneOrMany, Text
from chainflow.definitions.model import Model, describe_value


def _check_in_workspace(path: str) -> str:
    if not path or path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts or "\0" in path:
        raise ValueError(
            f"{describe_value(path)} is not a path within the workspace. A step that names a place outside would"
            " still reach the real one: link it into the workspace, and use the link in both."
        )
    return path


def _check_url(text: str) -> str:
    if "://" not in text and "${" not in text:
        raise ValueError(
            f"a stand-in is a URL, like sqlite:///test/dwh.db, but this is {describe_value(text)}."
        )
    return text


def cloned_connection(value: str) -> str | None:
    """Return NAME if a variable's value is `${connection:NAME}`, which stands for the URL of its clone."""
    found = re.fullmatch(r"\$\{connection:(.+)\}", value)
    return found[1] if found else None


class Rehearsal(Model):
    """A chain's `rehearsal` section."""

    # Not called `copy`, which every pydantic model has as a method.
    files: Annotated[tuple[Annotated[Text, AfterValidator(_check_in_workspace)], ...], OneOrMany] = Field(
        (), description="The workspace's folders, files or patterns that the steps need a copy of."
    )
    connections: Annotated[tuple[Connection, ...], OneOrMany] | None = Field(
        None, description="Those that Python code opens. Default: all, if they are SQLite."
    )
    stand_ins: dict[Connection, Annotated[str, AfterValidator(_check_url)]] = Field(
        {}, description="For a connection, the URL to use instead of a clone."
    )
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Text] = Field(
        {}, description="Laid over every step's `env`. ${connection:NAME} is the URL of a clone."
    )
    compare: dict[Connection, Annotated[tuple[Text, ...], OneOrMany]] = Field(
        {}, description="For a connection, the tables whose differences are reported."
    )
    ignore_columns: Annotated[tuple[Text, ...], OneOrMany] = Field(
        (), description="Columns that differ every time, like a time of loading."
    )

"""Read the files that a chain's steps name under `sql_file`, and place a script's mistakes in its file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from chainflow.protocols.errors import Position, Problem, TextError


class SqlFile(NamedTuple):
    # As messages show it.
    path: str
    text: str

    def problem(self, error: TextError) -> Problem:
        start = self.text.rfind("\n", 0, error.offset) + 1
        source = self.text[start:].partition("\n")[0].rstrip("\r")
        line = self.text.count("\n", 0, start) + 1
        return Problem(Position(self.path, line, error.offset - start + 1, source, error.width), str(error))


# It finds a file by the name that a step gives. It raises ValueError if there is none, or else InvalidDefinition.
FindSqlFile = Callable[[str], SqlFile]


class SqlFileError(ValueError):
    """These problems lie in a file of SQL, and not in the chain's own."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(f"{problems[0].position}: {problems[0].message}")
        self.problems = problems


class SqlFiles:
    """This serves one reading of one chain, and notes the files that the chain uses."""

    def __init__(self, find: FindSqlFile) -> None:
        self._find = find
        self.used: dict[str, SqlFile] = {}

    def read(self, name: str) -> SqlFile:
        if name not in self.used:
            self.used[name] = self._find(name)
        return self.used[name]

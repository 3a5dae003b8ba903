"""Write a chain as a script for Oracle."""

from chainflow.oracle.export.script import export
from chainflow.oracle.export.todo import todo_of
from chainflow.protocols.errors import Problem
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder


def export_chain(folder: Folder, target: str) -> tuple[str, str, list[Problem]]:
    """Return the chain's name, its script and its to-dos. Raises InvalidDefinition."""
    workspace = Workspace(folder)
    chain = workspace.chain(workspace.find(target)[0])
    return chain.name, export(chain, workspace.settings, workspace.zone()), todo_of(chain)

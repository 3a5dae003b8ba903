"""The kinds of step, each imported under the key that selects it in a chain file.

To register a kind, add one line. Messages and the JSON Schema list the kinds in this order.
"""

# ruff: noqa: F401, I001
from chainflow.kinds.command import RunKind as run
from chainflow.kinds.command import ShellKind as shell
from chainflow.kinds.python import PythonKind as python
from chainflow.kinds.sql import SqlKind as sql
from chainflow.kinds.chunk import ChunkKind as chunk
from chainflow.kinds.nested import NestedChainKind as chain
from chainflow.kinds.wait import WaitKind as wait
from chainflow.kinds.notify import NotifyKind as notify
from chainflow.kinds.approve import ApproveKind as approve

REGISTERED = {key: kind for key, kind in globals().items() if isinstance(kind, type)}

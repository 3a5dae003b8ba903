"""The maker of tasks for this machine's workspace, renewed when the settings' file changes."""

import logging
from contextlib import suppress

from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.protocols.errors import BadInput
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder

logger = logging.getLogger("chainflow.worker")


class TaskBuilderCache:
    def __init__(self, folder: Folder) -> None:
        """Raises BadInput."""
        self._folder = folder
        self._changed_at = self._last_change()
        self._maker = self._read()

    def current(self) -> TaskBuilder:
        if (changed_at := self._last_change()) != self._changed_at:
            self._changed_at = changed_at
            try:
                self._maker = self._read()
            except BadInput as error:
                logger.error("the settings cannot be read, so the last good ones stay in force:\n%s", error)
        return self._maker

    def _read(self) -> TaskBuilder:
        return TaskBuilder(self._folder, Workspace(self._folder).settings.spec)

    def _last_change(self) -> int | None:
        with suppress(OSError):
            return self._folder.settings_file.stat().st_ctime_ns
        return None

"""Lay a local folder over a server, so that a rehearsal reads what is there and changes none of it."""

import posixpath
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from chainflow.connections.file_servers.base import FileServer, FileServerError, FolderListing, RemoteFile

_BLOCK = 2**20


class OverlaidServer(FileServer):
    """Writes only to the folder, whose files hide those of the same names on the server."""

    def __init__(self, real: FileServer, folder: Path) -> None:
        self._real, self._folder = real, folder

    def stat(self, path: str) -> RemoteFile | None:
        return self._own_file(path) or self._connected().stat(path)

    def listing(self, folder: str, start: str) -> FolderListing:
        real = self._connected().listing(folder, start)
        own = [folder + entry.name for entry in self._local(folder).glob("*")]
        files = {file.path: file for file in (*real.files, *map(self._own_file, own)) if file}
        folders = {*real.folders, *(f"{path}/" for path in own if self._local(path).is_dir())}
        return FolderListing(list(files.values()), list(folders))

    def blocks(self, file: RemoteFile) -> Iterator[bytes]:
        if not self._own_file(file.path):
            yield from self._connected().blocks(file)
            return
        with self._local(file.path).open("rb") as stream:
            yield from iter(partial(stream.read, _BLOCK), b"")

    def upload(self, source: Path, path: str, work_id: str) -> None:
        target = self._local(path)
        hidden = target.with_name(f".{work_id}.part")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, hidden)
            hidden.replace(target)
        except OSError as error:
            raise FileServerError(f"the rehearsal cannot keep its copy: {error.strerror}.") from None

    def explain(self, error: BaseException) -> FileServerError | None:
        return self._real.explain(error)

    def close(self) -> None:
        self._real.close()

    def _connected(self) -> FileServer:
        self._real.connect()
        return self._real

    def _local(self, path: str) -> Path:
        return self._folder / posixpath.normpath(f"/{path}").lstrip("/")

    def _own_file(self, path: str) -> RemoteFile | None:
        if not (file := self._local(path)).is_file():
            return None
        found = file.stat()
        return RemoteFile(path, found.st_size, found.st_mtime_ns)

"""Find and read the files on any kind of server."""

import hashlib
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from chainflow.connections.file_servers.base import FileServer, RemoteFile

_WILDCARD = re.compile(r"[*?[]")


def matching_files(server: FileServer, pattern: str) -> list[RemoteFile]:
    """List the files that match, by the rules and in the order of `workspace.globs`."""
    patterns = dict.fromkeys([pattern.replace("[", "[[]"), pattern])
    found = (file for each in patterns for file in sorted(_matches(server, "", each.split("/"))))
    return list({file.path: file for file in found}.values())


def fetch(server: FileServer, file: RemoteFile, keep: Callable[[bytes], object] = len) -> str | None:
    """Hand each block of the file to `keep`. Return its SHA-256, or None if it changed meanwhile."""
    digest, size = hashlib.sha256(), 0
    try:
        for block in server.blocks(file):
            keep(block)
            digest.update(block)
            size += len(block)
    except OSError as error:
        if isinstance(error, TimeoutError | ConnectionError) or server.stat(file.path) == file:
            raise
        return None
    # Some servers take a file away once it has been fetched.
    return digest.hexdigest() if size == file.size and server.stat(file.path) in (file, None) else None


def _matches(server: FileServer, folder: str, segments: list[str]) -> Iterator[RemoteFile]:
    segment, *rest = segments
    if not _WILDCARD.search(segment):
        if rest:
            yield from _matches(server, f"{folder}{segment}/", rest)
        elif file := server.stat(folder + segment):
            yield file
        return

    def is_match(path: str) -> bool:
        name = path[len(folder) :].removesuffix("/")
        return fnmatchcase(name, segment) and (segment.startswith(".") or not name.startswith("."))

    files, folders = server.listing(folder, _WILDCARD.split(segment)[0])
    if not rest:
        yield from (file for file in files if is_match(file.path))
    elif segment == "**":
        yield from _matches(server, folder, rest)
    if further := segments if segment == "**" else rest:
        for inner in filter(is_match, folders):
            yield from _matches(server, inner, further)

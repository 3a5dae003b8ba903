"""Unpack and pack the files whose names end in .gz, .bz2, .xz or .zip."""

import bz2
import gzip
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import PurePosixPath
from typing import IO

from chainflow.protocols.errors import StepFailed, listing

# A file may always unpack to this size, and beyond it to this many times the packed bytes read so far.
ALWAYS_ALLOWED_BYTES, MAX_RATIO = 256 * 2**20, 200

_SIGNATURES = {".gz": b"\x1f\x8b", ".bz2": b"BZh", ".xz": b"\xfd7zXZ\0", ".zip": b"PK"}
_OTHER_ARCHIVES = (".tar", ".tgz", ".tbz2", ".txz", ".zst", ".lz4", ".7z", ".rar")
_SUPPORTED = "a .gz, .bz2, .xz or .zip of one file"
_PACKED_BLOCK, _BLOCK = 2**14, 2**20
_SEND_AGAIN = "None of it was loaded. Restart once the whole file is there."
_UNPACK_FIRST = "Unpack it in an earlier step, and read what comes out."


def packing_of(name: str) -> str | None:
    """Return the suffix that says how a file is packed, if it is. Raises StepFailed for another kind of archive."""
    path = PurePosixPath(name.lower())
    if path.suffix in _OTHER_ARCHIVES or (path.suffix in _SIGNATURES and path.stem.endswith(".tar")):
        raise StepFailed(
            f"{name} is a kind of archive that a chunk step neither reads nor writes. Use {_SUPPORTED}."
        )
    return path.suffix if path.suffix in _SIGNATURES else None


def unpack(name: str, packed: IO[bytes], unpacked: IO[bytes]) -> None:
    """Unpack all of a file, so that its checksums are known to hold before any of its rows is loaded."""
    suffix = str(packing_of(name))
    start, signature = packed.read(8), _SIGNATURES[suffix]
    if not signature.startswith(start[: len(signature)]):
        raise StepFailed(
            f"{name} is not a {suffix} file, as its first bytes show. Give it a name that fits what it holds."
        )
    if len(start) < len(signature):
        raise StepFailed(f"{name} is cut off at byte {len(start)}. {_SEND_AGAIN}")
    packed.seek(0)
    for block in _checked_blocks(name, packed, _UNPACKERS[suffix](name, packed)):
        unpacked.write(block)


def pack(name: str, plain: IO[bytes], packed: IO[bytes]) -> None:
    """Pack as the name says. No time is recorded, so the same content always gives the same file."""
    suffix, inner_name = packing_of(name), PurePosixPath(name).stem
    if suffix == ".zip":
        # A name on disk may have bytes that the locale does not decode, but one in a zip must be text.
        member = zipfile.ZipInfo(inner_name.encode(errors="surrogateescape").decode(errors="replace"))
        member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
        # From the size, zipfile tells whether it needs the format for large files.
        member.file_size = plain.seek(0, 2)
        plain.seek(0)
        with zipfile.ZipFile(packed, "w") as archive, archive.open(member, "w") as stream:
            shutil.copyfileobj(plain, stream, _BLOCK)
    elif suffix == ".gz":
        with gzip.GzipFile(inner_name, "wb", compresslevel=6, fileobj=packed, mtime=0) as gzipped:
            shutil.copyfileobj(plain, gzipped, _BLOCK)
    else:
        with (bz2.BZ2File if suffix == ".bz2" else lzma.LZMAFile)(packed, "wb") as compressed:
            shutil.copyfileobj(plain, compressed, _BLOCK)


def _checked_blocks(name: str, packed: IO[bytes], blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the blocks within the limit, and turn an error among them into one that names the place."""
    size = lines = 0
    try:
        for block in blocks:
            if not size and block[257:263] in (b"ustar\0", b"ustar "):
                raise StepFailed(f"{name} holds a tar archive. {_UNPACK_FIRST}")
            size, lines = size + len(block), lines + block.count(b"\n")
            _check_limit(name, size, packed.tell())
            yield block
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        place = f"byte {packed.tell():,}, with {lines:,} lines unpacked"
        if isinstance(error, EOFError):
            raise StepFailed(f"{name} is cut off at {place}. {_SEND_AGAIN}") from None
        raise StepFailed(f"{name} is corrupt at or before {place}: {error}. {_SEND_AGAIN}") from None


def _check_limit(name: str, size: int, packed_size: int) -> None:
    if size > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * packed_size):
        raise StepFailed(
            f"{name} unpacks too far: {packed_size:,} bytes of it give {size:,}. Past {ALWAYS_ALLOWED_BYTES >> 20} MiB,"
            f" a file may unpack to {MAX_RATIO} times its size. If you trust it, unpack it in an earlier step."
        )


def _gzip_blocks(name: str, packed: IO[bytes]) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=packed, mode="rb") as stream:
        yield from iter(partial(stream.read1, _BLOCK), b"")


def _stream_blocks(
    new_decompressor: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor], name: str, packed: IO[bytes]
) -> Iterator[bytes]:
    """Unpack one stream after another. BZ2File and LZMAFile would take a corrupt one for the end of the file."""
    data = b""
    while data or (data := packed.read(_PACKED_BLOCK)):
        if not (data := data.lstrip(b"\0")):
            continue
        decompressor = new_decompressor()
        yield decompressor.decompress(data, _BLOCK)
        while not decompressor.eof:
            data = b""
            if decompressor.needs_input and not (data := packed.read(_PACKED_BLOCK)):
                raise EOFError
            yield decompressor.decompress(data, _BLOCK)
        data = decompressor.unused_data


def _zip_blocks(name: str, packed: IO[bytes]) -> Iterator[bytes]:
    if not zipfile.is_zipfile(packed):
        raise StepFailed(
            f"{name} is cut off at byte {packed.seek(0, 2):,}: it lacks the index that ends a zip. {_SEND_AGAIN}"
        )
    try:
        with zipfile.ZipFile(packed) as archive:
            yield from _member_blocks(name, archive, _only_member(name, archive))
    except NotImplementedError as error:
        raise StepFailed(
            f"{name} is packed in a way that cannot be read ({error}). {_UNPACK_FIRST}"
        ) from None
    except ValueError as error:
        raise zipfile.BadZipFile(error) from None


def _only_member(name: str, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if _is_content(member.filename.replace("\\", "/"))]
    if not members:
        raise StepFailed(f"{name} holds no file. Restart once it holds one.")
    if len(members) > 1:
        names = listing([member.filename for member in members])
        raise StepFailed(
            f"{name} holds {len(members):,} files, and a reader takes one: {names}. {_UNPACK_FIRST}"
        )
    if members[0].flag_bits & 1:
        raise StepFailed(f"{name} is encrypted: {members[0].filename} needs a password. {_UNPACK_FIRST}")
    _check_limit(name, members[0].file_size, members[0].compress_size)
    return members[0]


def _is_content(path: str) -> bool:
    """Tell a file from a folder, and from what macOS adds to an archive."""
    *folders, name = path.split("/")
    return name not in ("", ".DS_Store") and "__MACOSX" not in folders


def _member_blocks(name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    # zipfile unpacks whatever it reads of bzip2 and LZMA at once, and a few bytes of bzip2 can give gigabytes.
    if member.compress_type == zipfile.ZIP_BZIP2:
        raw = copy(member)
        raw.compress_type, raw.file_size = zipfile.ZIP_STORED, member.compress_size
        del raw.CRC  # It is that of the unpacked bytes, for which bzip2 has a checksum of its own.
        with archive.open(raw) as stream:
            yield from _UNPACKERS[".bz2"](name, stream)
    else:
        size = _PACKED_BLOCK if member.compress_type == zipfile.ZIP_LZMA else _BLOCK
        with archive.open(member) as stream:
            yield from iter(partial(stream.read, size), b"")


_UNPACKERS: dict[str, Callable[[str, IO[bytes]], Iterator[bytes]]] = {
    ".gz": _gzip_blocks,
    ".bz2": partial(_stream_blocks, bz2.BZ2Decompressor),
    ".xz": partial(_stream_blocks, lzma.LZMADecompressor),
    ".zip": _zip_blocks,
}

"""Tell whether a disk still has room for small files."""

import os

RESERVED_BYTES = 2**20


def is_nearly_full(folder: str, least_bytes: int = RESERVED_BYTES) -> bool:
    """Tell whether the folder's disk is known to be short of bytes or files. Some file systems count neither."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < least_bytes
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail == 0)

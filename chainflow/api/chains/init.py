"""Make a workspace with a working example in it."""

from importlib.resources import files
from pathlib import Path

from chainflow.protocols.errors import BadInput, Refused

EXAMPLE = "nightly_load"
_FILES = ("chainflow.yaml", "chains/nightly_load.yaml", "chains/nightly_load.py", "chains/nightly_sales.csv")
_IGNORED = ".chainflow/\ndata/\n__pycache__/\n"


def init(root: Path) -> list[Path]:
    """Write the example's missing files, and return them. Nothing is ever overwritten."""
    starter = files("chainflow.workspace") / "starter"
    wanted = {root / name: (starter / name).read_bytes() for name in _FILES}
    try:
        if edited := [
            file for file, content in wanted.items() if file.exists() and file.read_bytes() != content
        ]:
            raise Refused(
                f"{edited[0]} already exists, so nothing was written. Try a new folder: chainflow init demo"
            )
        wanted[root / ".gitignore"] = _IGNORED.encode()
        missing = [file for file in wanted if not file.exists()]
        for file in missing:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(wanted[file])
    except OSError as error:
        raise BadInput(f"cannot write {error.filename}: {error.strerror}. Name another folder.") from None
    return missing

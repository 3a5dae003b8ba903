"""Pack a load's files and move them to a server, and bring its output back, without chainflow's own code for that."""

import bz2
import gzip
import io
import lzma
import zipfile

_MODULES = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


class FilePlace:
    """The rest of the trial deals in plain files under in/ and out/, wherever and however the load has them."""

    def __init__(self, project, scenario, server_for):
        self._project, self._suffix = project, scenario.packing
        self._remote = server_for(scenario.place).new_place() if scenario.place != "local" else None
        self._top = f"{self._remote.url}/" if self._remote else ""
        self.settings = {self._remote.server: self._remote.settings} if self._remote else {}
        self.environment = server_for("s3").environment if scenario.place == "s3" else {}

    def moved(self, data):
        """Returns a chain with each of its paths changed to the name that the file has here."""
        if isinstance(data, dict):
            return {key: self.moved(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self.moved, data))
        if isinstance(data, str) and data.startswith(("in/", "out/")):
            return (
                self._top + data.replace("{{ partition }}", "{{ partition.split('/')[-1] }}") + self._suffix
            )
        return data

    def deliver(self):
        for file in list(self._project.root.glob("in/*")):
            if file.suffix != self._suffix:
                name, content = f"in/{file.name}{self._suffix}", self._packed(file.read_bytes())
                self._remote.put(name, content) if self._remote else (self._project.root / name).write_bytes(
                    content
                )

    def collect(self, name):
        """Returns the path of a plain copy of a file that the load has written."""
        assert name.startswith(self._top)
        name = name.removeprefix(self._top)
        content = self._remote.get(name) if self._remote else (self._project.root / name).read_bytes()
        name = name.removesuffix(self._suffix)
        self._project.write(name, "").write_bytes(self._unpacked(content))
        return name

    def _packed(self, content):
        if self._suffix != ".zip":
            return _MODULES[self._suffix].compress(content) if self._suffix else content
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("data", content)
        return packed.getvalue()

    def _unpacked(self, content):
        if self._suffix != ".zip":
            return _MODULES[self._suffix].decompress(content) if self._suffix else content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            (name,) = archive.namelist()
            return archive.read(name)

"""The registry of readers and writers agrees with the chain file's keys and with the classes that it names."""

import subprocess
import sys
from pkgutil import resolve_name

import pytest

from chainflow.definitions.chunk_io import Read, Write
from chainflow.steps.chunk.interfaces import Reader, Writer


@pytest.mark.parametrize(("model", "base"), [(Read, Reader), (Write, Writer)])
def test_each_kind_has_its_class_and_its_keys(model, base):
    for name, kind in model.kinds.items():
        factory = resolve_name(f"chainflow.steps.chunk.{kind.factory}")
        assert issubclass(factory if isinstance(factory, type) else factory.__annotations__["return"], base)
        assert {name, *kind.needs, *kind.takes} <= model.model_fields.keys()
        assert set(kind.takes) <= set(model.restricted)


def test_making_the_work_of_a_chunk_step_loads_no_heavy_library():
    script = "import sys, chainflow.steps.chunk.work; print({'sqlalchemy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

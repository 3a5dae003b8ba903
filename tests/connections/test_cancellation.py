import pytest

from tests.project import eventually

# A query on a stand-in for Oracle's driver, which waits until the step is interrupted.
WORK = """
import time
from pathlib import Path
from unittest.mock import MagicMock

import oracledb
from sqlalchemy import NullPool, create_engine

from chainflow.connections.cancellation import open_connections


def go(context):
    driver = MagicMock(spec=oracledb.Connection)
    driver.cancel.side_effect = Path("cancelled").touch
    driver.cursor().execute.side_effect = lambda *_: (Path("asked").write_text("yes"), time.sleep(90))
    engine = create_engine("oracle+oracledb://", creator=lambda: driver, poolclass=NullPool, _initialize=False)
    open_connections.track(engine)
    {first}
    engine.connect().exec_driver_sql("SELECT 1 FROM dual")
"""


@pytest.mark.parametrize("first", ["pass", "context.stop_requested"])
@pytest.mark.slow
def test_a_stop_cancels_a_query_on_oracle(project, first):
    project.write("work.py", WORK.format(first=first))
    project.one_step({"python": "work:go", "stop_grace": "3s"})
    driver = project.spawn("run", "c")
    eventually(lambda: project.read("asked"))
    project.cli("stop", 1)
    driver.wait(30)
    assert (project.root / "cancelled").exists()

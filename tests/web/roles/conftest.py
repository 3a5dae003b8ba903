import os
from contextlib import closing

import pytest

from tests.project import Project
from tests.warm_steps import keep_steps_warm
from tests.web.roles.teams import Teams


@pytest.fixture(scope="session")
def shared_teams(tmp_path_factory, compiled_templates):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CHAINFLOW_")]:
            patch.delenv(name)
        patch.chdir(root := tmp_path_factory.mktemp("teams"))
        keep_steps_warm(patch)
        teams = Teams(Project(root), compiled_templates)
    with closing(teams):
        yield teams


@pytest.fixture
def teams(shared_teams):
    yield shared_teams
    shared_teams.undo_changes()

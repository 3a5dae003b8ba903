import pytest

from tests.project import Project

pytest_plugins = [
    "tests.servers",
    "tests.sqlite_syntax",
    "tests.estate",
    "tests.fake_clock",
    "tests.warm_steps",
]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in (
        "CHAINFLOW_BROKER",
        "CHAINFLOW_DB",
        "CHAINFLOW_EXECUTOR",
        "CHAINFLOW_WORKSPACE",
        "CHAINFLOW_OWNER",
        "CHAINFLOW_PROFILE",
        "COLUMNS",
        "PYTHONDONTWRITEBYTECODE",
        "SUDO_USER",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOGNAME", "oncall")


@pytest.fixture
def project(tmp_path, monkeypatch):
    # Awkward on purpose, so that every test also tries a path with a space and an accent.
    root = tmp_path / "my café"
    (root / "chains").mkdir(parents=True)
    monkeypatch.chdir(root)
    project = Project(root)
    yield project
    project.end_processes()

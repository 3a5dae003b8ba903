import gc
import os

import pytest

from tests.project import Project

pytest_plugins = [
    "tests.servers",
    "tests.browser",
    "tests.quick_stores",
    "tests.sqlite_syntax",
    "tests.estate",
    "tests.fake_clock",
    "tests.warm_steps",
]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests mostly wait for other processes."""
    return (os.cpu_count() or 1) + 1


def pytest_configure():
    # Every server is on loopback, and PyMySQL would spend a tenth of a second per connection on the system's certificates.
    os.environ["SSL_CERT_FILE"] = os.devnull


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked slow.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    # The modules and the thousands of tests stay to the end, and need not be scanned by every collection.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in (
        "CHAINFLOW_BROKER",
        "CHAINFLOW_DB",
        "CHAINFLOW_EXECUTOR",
        "CHAINFLOW_WORKSPACE",
        "CHAINFLOW_OWNER",
        "CHAINFLOW_PROFILE",
        "CHAINFLOW_TOKEN",
        "COLUMNS",
        "PYTHONDONTWRITEBYTECODE",
        "SUDO_USER",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOGNAME", "oncall")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def project(tmp_path, monkeypatch):
    # Awkward on purpose, so that every test also tries a path with a space and an accent.
    root = tmp_path / "my café"
    (root / "chains").mkdir(parents=True)
    monkeypatch.chdir(root)
    project = Project(root)
    yield project
    project.end_processes()

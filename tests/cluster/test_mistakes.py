import subprocess
import sys

import pytest

from tests.servers import free_port


@pytest.fixture
def celery_project(project):
    project.write("chainflow.yaml", "executor: celery")
    project.one_step({"run": "true"})
    return project


def test_workers_need_postgres(celery_project):
    assert "the store must be PostgreSQL" in celery_project.cli("run", "c", code=2).stderr
    assert "a worker needs the PostgreSQL store" in celery_project.cli("worker", code=2).stderr


def test_the_same_files_run_on_one_machine_with_none_of_the_extras_loaded(celery_project, monkeypatch):
    monkeypatch.setenv("CHAINFLOW_EXECUTOR", "local")
    command = [sys.executable, "-X", "importtime", "-m", "chainflow", "run", "c"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert loaded & {"sqlalchemy", "celery", "kombu", "redis", "psycopg"} == {"sqlalchemy"}


@pytest.mark.parametrize(
    ("broker", "message"),
    [
        ("", "workers need a broker. Set CHAINFLOW_BROKER"),
        ("amqp://guest:hush@127.0.0.1", "must be a Redis URL"),
        ("redis://:hush@127.0.0.1:port/0", "must be a Redis URL"),
        ("rediss://:hush@127.0.0.1?ssl_cert_reqs=off", "must be required or none, but is 'off'"),
        ("redis://:${NOT_SET}@127.0.0.1", "NOT_SET is not set"),
    ],
)
def test_a_wrong_broker_is_refused_before_anything_runs(
    celery_project, postgres_url, monkeypatch, broker, message
):
    monkeypatch.setenv("CHAINFLOW_BROKER", broker)
    said = celery_project.cli("run", "c", "--db", postgres_url, code=2).stderr
    assert message in said
    assert "hush" not in said


def test_a_lease_that_is_too_short_is_refused(project):
    project.write("chainflow.yaml", "lease: 200ms")
    project.one_step({"run": "true"})
    assert "chainflow.yaml:1:8: error: a lease lasts from 1s" in project.cli("run", "c", code=2).stderr


def test_a_server_that_is_down_gets_a_plain_message_with_no_password(project, postgres_server):
    said = project.cli("status", "--db", f"postgres://etl:hush@127.0.0.1:{free_port()}/batch", code=1).stderr
    assert said.startswith("error: cannot reach the store postgresql://etl:***@127.0.0.1")
    assert "hush" not in said

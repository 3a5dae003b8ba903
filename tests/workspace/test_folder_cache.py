import os
from dataclasses import replace

import pytest

from chainflow.workspace import folder_cache
from chainflow.workspace.files import Workspace
from chainflow.workspace.fingerprint import fingerprint_now, with_sql_stamps
from chainflow.workspace.folder import Folder
from chainflow.workspace.folder_cache import FolderWatcher
from tests.project import eventually

CHAIN = "steps: {a: {run: 'true'}}\nrules: [TRUE -> START a, a COMPLETED -> END]\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "chains").mkdir()
    (tmp_path / "chains/one.yaml").write_text(CHAIN)
    return Folder(tmp_path)


def test_a_value_is_kept_until_a_file_is_edited_added_or_removed(folder):
    watcher, two = FolderWatcher(folder), folder.chains / "two.yaml"
    values = [watcher.current().cached("key", object)]
    assert watcher.current().cached("key", object) is values[0]
    for edit in (
        lambda: two.write_text(CHAIN),
        lambda: two.write_text(CHAIN + "owner: dba"),
        lambda: folder.settings_file.write_text("timezone: UTC"),
        two.unlink,
    ):
        edit()
        values.append(watcher.current().cached("key", object))
        assert watcher.current().fingerprint() == folder.fingerprint()
    assert len(set(values)) == 5


def test_an_edit_of_a_sql_file_ends_the_version(folder):
    watcher, sql = FolderWatcher(folder), folder.root / "load.sql"
    sql.write_text("SELECT 1")
    stored = with_sql_stamps(folder.fingerprint(), folder.stamps(["load.sql"]))
    assert fingerprint_now(watcher.current(), stored) == stored
    sql.write_text("SELECT 22")
    assert fingerprint_now(watcher.current(), stored) == fingerprint_now(folder, stored) != stored


def test_another_profile_does_not_get_the_cached_settings(folder):
    folder.settings_file.write_text("timezone: UTC\nprofiles: {east: {timezone: Asia/Tokyo}}")
    current = FolderWatcher(folder).current()
    assert [str(Workspace(each).zone()) for each in (current, replace(current, profile="east"))] == [
        "UTC",
        "Asia/Tokyo",
    ]


def test_many_files_are_not_checked_for_each_request_but_never_trusted_for_long(folder, monkeypatch):
    monkeypatch.setattr(folder_cache, "FEW_FILES", 0)
    monkeypatch.setattr(folder_cache, "IDLE_SECONDS", 0)
    now, listed, scandir = [0.0], [], os.scandir
    watcher = FolderWatcher(folder, lambda: now[0])
    assert Workspace(watcher.current()).chain_labels == ["chains/one.yaml"]
    (folder.chains / "two.yaml").write_text(CHAIN)
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert Workspace(watcher.current()).chain_labels == ["chains/one.yaml"]
    assert not listed
    now[0] += folder_cache.MAX_AGE_SECONDS + 0.1
    assert Workspace(watcher.current()).find("two")[0].name == "two.yaml"


def test_many_files_are_checked_in_the_background(folder, monkeypatch):
    monkeypatch.setattr(folder_cache, "FEW_FILES", 0)
    monkeypatch.setattr(folder_cache, "POLL_SECONDS", 0.01)
    watcher = FolderWatcher(folder, lambda: 0.0)
    watcher.current()
    (folder.chains / "two.yaml").write_text(CHAIN)
    eventually(lambda: watcher.current().fingerprint() == folder.fingerprint())
    monkeypatch.setattr(folder_cache, "IDLE_SECONDS", 0)
    eventually(lambda: not watcher._polling.locked())

import os

import pytest

FETCH = """
    steps:
      arrive: {wait: {file: 'in/*.csv'}}
      copy: {run: 'cp {{ steps.arrive.output.path }} copy.csv'}
      load: {shell: 'test -e ready && cp copy.csv loaded.csv'}
    rules: ['TRUE -> START arrive', 'arrive SUCCEEDED -> START copy', 'copy SUCCEEDED -> START load',
            'load SUCCEEDED -> END', 'OTHERWISE -> END 1']
"""


@pytest.fixture
def failed(project):
    project.chain(FETCH)
    project.write("in/sales.csv", "old")
    project.cli("run", "c", code=1)
    return project


def test_a_replaced_file_is_noticed_even_with_the_same_size_and_time(failed):
    file = failed.root / "in/sales.csv"
    before = file.stat()
    file.write_text("new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "chainflow restart 1 --from arrive" in failed.cli("restart", 1, "--plan").stderr
    assert "in/sales.csv changed" in failed.cli("restart", 1, code=1).stderr
    failed.write("ready", "")
    assert "warning" not in failed.cli("restart", 1, "--from", "arrive").stderr.lower()
    assert failed.read("loaded.csv") == "new"


def test_a_file_that_came_under_another_name_is_noticed(failed):
    failed.write("in/sales-v2.csv", "new")
    assert "in/sales-v2.csv" in failed.cli("restart", 1, "--plan").stderr


def test_a_file_that_was_only_touched_or_moved_on_is_no_cause_for_a_warning(failed):
    file = failed.write("in/sales.csv", "old")
    assert failed.cli("restart", 1, "--plan").stderr == ""
    file.unlink()
    assert failed.cli("restart", 1, "--plan").stderr == ""


@pytest.mark.parametrize("nested_chain_succeeds", [False, True])
def test_a_wait_in_a_nested_chain_counts(project, nested_chain_succeeds):
    project.chain(FETCH, "fetch")
    project.chain("""
        steps: {get: {chain: fetch}, last: {run: 'false'}}
        rules: ['TRUE -> START get', 'get SUCCEEDED -> START last', 'last SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """)
    project.write("in/sales.csv", "old")
    if nested_chain_succeeds:
        project.write("ready", "")
    project.cli("run", "c", code=1)
    project.write("in/sales.csv", "newer")
    assert "chainflow restart 1 --from get.arrive" in project.cli("restart", 1, "--plan").stderr
    project.cli("restart", 1, "--from", "get.arrive", code=1)
    assert project.read("copy.csv") == "newer"

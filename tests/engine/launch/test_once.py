"""`once` between a chain that runs nested and the same chain on its own."""

import pytest

from tests.project import GATE, step

MONTH = "{month: {}}"


def nesting(project, name, child, params=MONTH, given="{}", first="{run: 'true'}"):
    project.chain(f"""
        params: {params}
        steps:
          first: {first}
          {child}: {{chain: {child}, params: {given}}}
        rules: ['TRUE -> START first', 'first SUCCEEDED -> START {child}', '{child} SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """, name)  # fmt: skip


def post(project, params=MONTH, check="true"):
    project.chain(f"""
        params: {params}
        steps:
          check: {{shell: '{check}'}}
          send: {{shell: 'echo $CHAINFLOW_PARAM_MONTH >> paid', once: true}}
        rules: ['TRUE -> START check', 'check SUCCEEDED -> START send', 'send SUCCEEDED -> END', 'OTHERWISE -> END 1']
    """, "post")  # fmt: skip


@pytest.fixture
def close(project):
    post(project)
    nesting(project, "close", "post")
    return project


def run(project, chain, *more, month="jan", code=0):
    return project.cli("run", chain, "-p", f"month={month}", *more, code=code)


def test_what_was_paid_nested_is_not_paid_again_alone(close):
    run(close, "close")
    refusal = run(close, "post", code=4).stderr
    assert "run 2 (post with the same parameters, nested in run 1) has executed it" in refusal
    run(close, "post", month="feb")
    run(close, "post", "--assume", "send=SUCCEEDED")
    assert close.read("paid").split() == ["jan", "feb"]


def test_what_was_paid_alone_is_paid_nested_only_on_request(close):
    run(close, "post")
    assert "--redo post.send" in run(close, "close", code=4).stderr
    run(close, "close", "--redo", "post.send")
    assert close.read("paid").split() == ["jan", "jan"]


def test_it_holds_on_postgresql(close, postgres_store, monkeypatch):
    monkeypatch.setenv("CHAINFLOW_DB", postgres_store)
    run(close, "close")
    run(close, "post", code=4)
    run(close, "post", month="feb")
    run(close, "close", month="feb", code=4)


def test_parameters_from_an_earlier_step_are_checked_when_the_nested_run_opens(project):
    post(project)
    first = """{shell: 'echo month=jan > "$CHAINFLOW_OUTPUT"'}"""
    nesting(project, "close", "post", given="{month: '{{ steps.first.output.month }}'}", first=first)
    run(project, "post")
    refused = step(project.json("run", "close", "-p", "month=jan", code=1), "post")
    assert "--assume post.send=SUCCEEDED" in refused["error"]
    project.cli("restart", "close", "--assume", "post.send=SUCCEEDED")
    assert project.read("paid").split() == ["jan"]


@pytest.mark.parametrize(("one", "other"), [("year", "close"), ("close", "year"), ("year", "post")])
def test_it_holds_through_two_levels(close, one, other):
    nesting(close, "year", "close")
    run(close, one)
    run(close, other, code=4)
    assert close.read("paid").split() == ["jan"]


def test_a_failed_run_is_not_restarted_into_what_was_paid_elsewhere_since(close):
    post(close, check="test -e ready")
    run(close, "close", code=1)
    close.write("ready", "")
    run(close, "post")
    assert "--redo post.send" in close.cli("restart", 1, code=4).stderr


def test_a_run_that_has_yet_to_pay_counts(close):
    post(close, check=GATE)
    alone = close.spawn("run", "post", "-p", "month=jan")
    close.pid_of("check")
    assert "has not ended, and may yet execute it" in run(close, "close", code=4).stderr
    close.write("go", "")
    assert alone.wait() == 0


@pytest.mark.parametrize(("one", "other"), [("close", "post"), ("post", "close")])
def test_a_purge_does_not_let_it_run_again(close, one, other):
    run(close, one)
    close.cli("db", "purge", "--older-than", "0s")
    assert "a purged run may have executed it" in run(close, other, code=4).stderr
    run(close, other, month="feb")


@pytest.mark.parametrize(
    "params", ["{month: {identifying: false}}", "{month: {}, region: {default: north}}"], ids=["none", "more"]
)
def test_a_parent_that_is_identified_otherwise_does_other_work(project, params):
    post(project)
    nesting(project, "close", "post", params)
    run(project, "close")
    run(project, "post")
    run(project, "post", month="feb")
    run(project, "close", month="feb")
    assert project.read("paid").split() == ["jan", "jan", "feb", "feb"]

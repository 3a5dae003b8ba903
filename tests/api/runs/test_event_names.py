from tests.needs.workspaces import write_chain


def warning(project, name):
    return project.cli("event", name).stderr


def test_a_name_that_nothing_waits_for_is_sent_with_a_warning(project):
    write_chain(project, "order", step="{wait: {event: Paid}}")
    write_chain(project, "mail", job="trigger: {event: shipped}")
    assert warning(project, "paid") == warning(project, "SHIPPED") == ""
    assert warning(project, "payed") == (
        "warning: no wait step or trigger names the event 'payed', so nothing will take it. Did you mean 'Paid'?\n"
    )
    assert "The events that something waits for are: Paid, shipped." in warning(project, "order")
    assert [row["event_name"] for row in project.json("view", "events")] == [
        "paid",
        "shipped",
        "payed",
        "order",
    ]


def test_nested_chains_live_runs_and_broken_files_count(project):
    write_chain(project, "inner", step="{wait: {event: inside}}")
    (project.root / "chains/inner.yaml").rename(project.root / "inner.yaml")
    write_chain(project, "outer", step="{chain: ../inner.yaml}")
    write_chain(project, "edited", step="{wait: {event: old}}")
    project.cli("run", "edited", "--detach")
    write_chain(project, "edited", "surprise: 1", step="{wait: {event: new}}")
    assert [warning(project, name) for name in ("inside", "old", "new")] == ["", "", ""]
    project.cli("stop", 1)
    assert "'old', so nothing will take it" in warning(project, "old")


def test_without_any_definition_there_is_no_telling(project):
    project.write("chainflow.yaml", "")
    assert warning(project, "paid") == ""

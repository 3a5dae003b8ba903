from tests.notify.outbox_helpers import post, waiting


def declare(project, **channels):
    project.write("chainflow.yaml", f"channels: {channels}")


def test_a_test_message_arrives_and_is_not_stored(project, webhook):
    declare(project, ops=webhook.url)
    assert project.cli("notify", "test", "ops").stdout == "Sent a test message to ops.\n"
    assert webhook.posts[0]["message"].startswith("oncall is testing the channel ops")
    assert not project.folder.state.exists()


def test_a_failed_test_says_why(project, dead_webhook):
    declare(project, ops=dead_webhook.url)
    said = project.cli("notify", "test", "ops", code=1).stderr
    assert said.startswith("error: ops did not get the message: ")
    assert "Connection refused" in said
    assert project.json("notify", "test", "ops", code=1)["delivered"] is False
    said = project.cli("notify", "test", "opz", code=2).stderr
    assert said == "error: chainflow.yaml has no channel 'opz'. Did you mean 'ops'?\n"


def test_undelivered_messages_are_listed_and_retried(project, store, dead_webhook, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    declare(project, ops=dead_webhook.url + "/${TOKEN}")
    assert project.cli("notify", "list").stdout == "No message is waiting.\n"
    post(store, "Load failed")
    assert project.cli("notify", "retry", code=1).stdout.startswith("Delivered 0 of 1 message.")
    listed = project.cli("notify", "list").stdout
    assert "Load failed" in listed
    assert "Connection refused" in listed
    (queued,) = project.json("notify", "list")
    assert (queued["channel"], queued["attempts"]) == ("ops", 1)
    dead_webhook.come_up()
    assert project.json("notify", "retry", queued["id"]) == {"delivered": [queued["id"]], "undelivered": []}
    assert dead_webhook.posts[0]["path"] == "/hook/hunter2hunter2"
    assert not any(b"hunter2" in file.read_bytes() for file in project.folder.state.glob("state.db*"))


def test_a_retry_keeps_to_the_channel_that_is_named(project, store, webhook, mailbox):
    declare(project, ops=webhook.url, mail=mailbox.url)
    post(store, "Load failed", "ops", "mail")
    assert project.cli("notify", "retry", "mail").stdout == "Delivered 1 message.\n"
    assert (len(mailbox.mails), webhook.posts) == (1, [])


def test_dropping_takes_only_what_is_named_and_is_recorded(project, store):
    declare(project)
    post(store, "a", "ops", "mail")
    post(store, "b", "ops", "mail")
    assert "or else give --all" in project.cli("notify", "drop", code=2).stderr
    assert "'9' is neither" in project.cli("notify", "drop", "1", "9", code=2).stderr
    assert project.json("notify", "drop", "1", "mail") == {"dropped": [1, 2, 4]}
    assert project.cli("notify", "drop", "--all").stdout == "Dropped 1 message.\n"
    assert not post(store, "a", "ops")
    assert waiting(store) == []
    log = project.json("view", "job-log", "--where", "operation=NOTIFY_DROP")
    assert [row["user_name"] for row in log] == ["oncall"] * 4

import jsonschema
import pytest
import yaml

from chainflow.definitions.notifications import Subscriptions
from tests.definitions.texts import REST, problems, read


@pytest.mark.parametrize(
    "failed",
    [
        "[ops, mail]",
        "'ops, mail'",
        "{to: [ops, mail, ops]}",
        "[ops, {channel: mail, subject: S, body: B, level: critical}]",
        "{to: [ops, mail], level: high}",
    ],
)
def test_channels_can_be_named_in_several_ways(failed):
    messages = read(f"notify: {{failed: {failed}}}\n{REST}").spec.notify.failed
    assert [channel for message in messages for channel in message.to] == ["ops", "mail"]
    jsonschema.validate({"failed": yaml.safe_load(failed)}, Subscriptions.model_json_schema())


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("failed: opz", "2:3 chainflow.yaml has no channel 'opz'. Did you mean 'ops'?"),
        ("failed: [ops, mial]", "2:17 chainflow.yaml has no channel 'mial'. Did you mean 'mail'?"),
        ("fail: ops", "2:3 unknown key 'fail'. Did you mean 'failed'?"),
        ("failed: {title: x}", "2:3 this message goes nowhere. Name its channel, like {to: ops}."),
        ("failed: {to: []}", "2:12 this list is empty, so nobody would be told. Name a channel."),
        ("failed: {to: ops, titel: x}", "2:21 unknown key 'titel'. Did you mean 'title'?"),
        ("failed: {to: ops, body: '{{ eror }}'}", "2:31 a template here cannot see 'eror'. Did you mean 'error'?"),
        ("missed: {to: ops, body: '{{ step }}'}", "2:31 a template here cannot see 'step'. The names it can see are: event, chain, job, run, planned, error, owner, tags, profile."),
        ("exit_status: NO_DATA", "2:16 'exit_status' wants each status with its channels, like {NO_DATA: ops}."),
    ],
)  # fmt: skip
def test_a_mistake_is_located(line, problem):
    assert problems(f"notify:\n  {line}\n{REST}") == [problem]

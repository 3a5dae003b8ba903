from textwrap import dedent

import pytest

from chainflow.definitions.loader import read_pinned_chain
from chainflow.notify import events
from chainflow.notify.notice import MAX_BODY_LENGTH, MAX_TITLE_LENGTH
from tests.notify.outbox_helpers import NOON, post, waiting

CHAIN = """
    notify: {broken: ops, overran: ops, missed: ops, invalid: ops}
    steps: {a: {run: "true"}}
    rules: ["TRUE -> START a", "a COMPLETED -> END"]
    jobs:
      hourly: {schedule: "@hourly"}
      pay day:
        schedule: "@daily"
        notify:
          invalid: payroll
          missed: {to: [ops, payroll], title: "{{ event }}: {{ job }} of {{ chain }}", body: "{{ planned.date() }} {{ error }}"}
"""


@pytest.fixture
def tell(store):
    chain = read_pinned_chain(dedent(CHAIN), "chains/c.yaml", {})

    def tell(event, job, key="1", **more):
        with store.write() as tx:
            return events.publish_job_event(tx, event, chain, job, "The reason.", key=key, now=NOON, **more)

    return tell


@pytest.mark.parametrize(
    ("event", "title", "ending"),
    [
        (
            "broken",
            "Job hourly is broken, and fires no more",
            "To let it fire again: chainflow enable hourly",
        ),
        ("overran", "Job hourly is taking too long", "To stop it: chainflow stop 7"),
        ("missed", "Job hourly missed a firing", "chainflow view job-log --where job_name=hourly"),
        ("invalid", "The file of c has mistakes", "To check it again: chainflow validate chains/c.yaml"),
    ],
)
def test_a_default_message_says_what_happened_and_what_to_type(event, title, ending, tell, store):
    assert tell(event, "hourly", planned=NOON, run_id=7)
    (queued,) = waiting(store)
    assert queued.title == title
    assert queued.body.startswith("The reason.\n\nChain: c\nRun: 7\nPlanned: 2020-03-02 12:00:00+00:00\n\n")
    assert queued.body.endswith(ending)


def test_an_event_is_told_once_for_each_job_and_key(tell):
    assert tell("missed", "hourly")
    assert not tell("missed", "hourly")
    assert tell("missed", "hourly", key="2")
    assert tell("missed", "pay day")
    assert tell("broken", "hourly")


def test_where_job_and_chain_name_one_channel_it_gets_the_jobs_words(tell, store):
    tell("missed", "pay day", planned=NOON)
    assert [(each.channel, each.title, each.body) for each in waiting(store)] == [
        (channel, "missed: pay day of c", "2020-03-02 The reason.") for channel in ("ops", "payroll")
    ]


def test_a_broken_file_concerns_all_its_jobs(tell, store):
    tell("invalid", None)
    assert [queued.channel for queued in waiting(store)] == ["payroll", "ops"]


def test_a_name_stays_one_word_in_the_command(tell, store):
    tell("broken", "pay day")
    assert waiting(store)[0].body.endswith("chainflow enable 'pay day'")


def test_whatever_a_step_printed_can_be_stored_as_text(store):
    post(store, "a\nb\udcff " + "t" * 999, body="\x1b[31mred\x1b[0m\0\udcff\r\n" + "b" * 99_999)
    (queued,) = waiting(store)
    assert (queued.title[:10], len(queued.title)) == (r"a b\xff tt", MAX_TITLE_LENGTH)
    assert (queued.body[:10], len(queued.body)) == ("red\\xff\nbb", MAX_BODY_LENGTH)

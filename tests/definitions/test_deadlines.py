from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from chainflow.deadlines.records import build_records
from chainflow.definitions.document import Document
from chainflow.definitions.loader import read_chain
from chainflow.definitions.settings import read_settings
from chainflow.protocols.errors import InvalidDefinition

# A Saturday evening, before the clocks go forward.
PLANNED = datetime(2026, 3, 28, 22, tzinfo=ZoneInfo("Europe/Berlin"))


def chain(deadline):
    text = f"deadline: {deadline}\nsteps: {{s: {{run: x}}}}\nrules: [TRUE -> START s, s COMPLETED -> END]"
    return read_chain(Document(text, "c.yaml"), read_settings("channels: {ops: 'a://', boss: 'b://'}"))


@pytest.mark.parametrize(
    ("deadline", "due"),
    [
        ("{within: 8h}", "03-29 07:00"),
        ("{at: 06:00}", "03-29 06:00"),
        ("{at: '23:30:00'}", "03-28 23:30"),
        ("{at: '22:00'}", "03-29 22:00"),
        ("{at: '24:00'}", "03-29 00:00"),
        ("{at: 6 PM}", "03-29 18:00"),
        ("{at: '2:30'}", "03-29 03:00"),
        ("{at: '0 6 * * MON'}", "03-30 06:00"),
        ("{at: 'FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;BYHOUR=18;BYSETPOS=5'}", "04-07 18:00"),
    ],
)
def test_when_it_is_due(deadline, due):
    assert f"{chain(deadline).spec.deadline.due(PLANNED).astimezone(PLANNED.tzinfo):%m-%d %H:%M}" == due


@pytest.mark.parametrize(
    ("deadline", "message"),
    [
        ("4d", "Write it like {within: '4d'}"),
        ("{to: ops}", "needs 'within', like 4d, or 'at'"),
        ("{within: 1h, at: '06:00'}", "not both"),
        ("{at: 4d}", "use 'within'"),
        ("{at: '25:00'}", "not a time of day"),
        ("{at: 6}", "not a time of day"),
        ("{within: 1h, alerts: [{after: 1m}]}", "goes nowhere"),
        ("{within: 1h, alerts: [{after: 1m, before: 1m, to: ops}]}", "not both"),
        ("{within: 1h, alerts: [{before: 2h, to: ops}]}", "before the planned time"),
        ("{within: 1h, alerts: [{level: loud, to: ops}]}", "'level' wants"),
        ("{within: 1h, alerts: [{aftr: 1m, to: ops}]}", "Did you mean 'after'"),
    ],
)
def test_mistakes(deadline, message):
    with pytest.raises(InvalidDefinition) as refusal:
        chain(deadline)
    assert message in str(refusal.value)


def test_alerts_come_in_order_and_everyone_hears_of_the_miss():
    tiers = "[{before: 1h, level: HIGH, to: boss}, {after: 2h, to: ops}, {after: 2d, to: boss}]"
    (watch,) = build_records(chain(f"{{within: 1d, alerts: {tiers}}}"), None, "", PLANNED, {})
    assert [(alert["level"], alert["to"]) for alert in watch.alerts] == [
        ("warning", ["ops"]),
        ("error", ["boss"]),
        ("critical", ["boss", "ops"]),
        ("critical", ["boss"]),
    ]

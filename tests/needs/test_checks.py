import pytest

from tests.needs.workspaces import DAILY, write_chain


def errors(project):
    (report,) = project.json("validate", "c", code=2)["chains"]
    return [
        f"{each['line']}:{each['column']} {each['code']}: {each['message']}" for each in report["findings"]
    ]


@pytest.fixture(autouse=True)
def others(project):
    write_chain(project, "fx", job=DAILY, params="note: {default: x, identifying: false}")
    write_chain(project, "by_hand")
    write_chain(project, "undated", day="")
    write_chain(project, "two_dates", params="until: {type: date}")
    write_chain(project, "sales", job=f"{DAILY}, params: {{shop: 1}}", params="shop: {type: int}")
    write_chain(
        project, "files", job="trigger: {file: in/*}, params: {path: '{{ trigger.path }}'}", params="path: {}"
    )


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("needs: [fxx]", "1:9 missing-chain: there is no chain 'fxx'. Did you mean 'fx'?"),
        ("needs: [{chain: fx_job}]", "1:17 missing-chain: 'fx_job' is a job. Name its chain, fx."),
        ("needs: ../chains/fx", "1:8 missing-chain: there is no chain '../chains/fx'."),
        ("needs: [undated]", "1:9 no-business-date: undated has no business date, so nothing can need it. Give it one, like params: {day:"),
        ("needs: [two_dates]", "1:9 no-business-date: two_dates has no business date, so nothing can need it. Say which of its dates that is, like date_param: day"),
        ("needs: [{chain: fx, date: lastest}]", "1:27 invalid: 'lastest' is not a date that a need can have. Did you mean 'latest'?"),
        ("needs: [{chain: fx, date: -1}]", "1:27 invalid: '-1' is not a date that a need can have. The words are: same, latest,"),
        ("needs: [{chain: fx, date: [a]}]", "1:21 invalid: 'date' is one date or {from: ..., to: ...}, but this is a list."),
        ("needs: [{chain: fx, date: '{{ dya }}'}]", "1:31 invalid: a template here cannot see 'dya'. Did you mean 'day'?"),
        ("needs: [{chain: fx, date: '{{ planned }}'}]", "1:31 invalid: a need goes by the business date"),
        ("needs: [{chain: fx, date: '{{ day.year }}'}]", "1:27 bad-need: for 2024-01-01, '{{ day.year }}' gives no date"),
        ("needs: [{chain: fx, date: {from: '{{ day }}'}}]", "1:21 invalid: 'date' needs the key 'to'."),
        ("needs: [{chain: fx, date: {from: '{{ day }}', too: x}}]", "1:47 invalid: unknown key 'too'. Did you mean 'to'?"),
        ("needs: [{chain: fx, date: {from: '{{ d }}', to: '{{ day }}'}}]", "1:38 invalid: a template here cannot see 'd'."),
        ("needs: [{chain: fx, date: {from: '{{ day }}', to: '{{ day | add_days(-1) }}'}}]", "1:21 bad-need: 'from' is after 'to'"),
        ("needs: [{chain: fx, date: {from: 1900-01-01, to: '{{ day }}'}}]", "1:21 bad-need: from 1900-01-01 to 2024-01-01 is over 10,000 days"),
        ("needs: [{chain: by_hand, date: month}]", "1:32 bad-need: 'month' goes by the planned dates of by_hand, and no schedule tells them. Add them to chains/by_hand.yaml, like dates:"),
        ("needs: [{chain: sales, params: {shop: 2}}]", "1:24 bad-need: no job of sales has these parameters, so this need can match nothing. Its jobs have: shop=1."),
        ("needs: [{chain: sales, params: {shop: x}}]", "1:39 bad-need: 'x' is not a whole number."),
        ("needs: [{chain: sales, params: {shops: 1}}]", "1:40 bad-need: sales has no parameter 'shops'. Did you mean 'shop'?"),
        ("needs: [{chain: fx, params: {day: x}}]", "1:35 bad-need: 'day' is the business date of fx."),
        ("needs: [{chain: fx, params: {note: x}}]", "1:36 bad-need: 'note' does not tell the instances of fx apart."),
        ("needs: [files]", "1:9 bad-need: no job plans the values of 'path' in files"),
        ("needs: [c]", "1:9 invalid: each instance would wait for itself."),
        ("needs: {fx: latest}", "1:9 invalid: a need names its chain under 'chain'."),
        ("needs: [{chain: fx, timeout: soon}]", "1:30 invalid: 'soon' is not a span of time."),
        (f"needs: [{'fx, ' * 1001}]", "1:1 invalid: 1,001 needs are too many."),
        ("date_param: dy", "1:13 invalid: this chain has no parameter 'dy'. Did you mean 'day'?"),
        ("on_stale: rerun", "1:1 invalid: only a chain with 'needs' can become stale."),
        ("jobs: {j: {trigger: needs}}", "1:12 invalid: this chain needs no other"),
        ("jobs: {j: {trigger: needs}}\nneeds: {chain: fx, date: month}", "1:12 invalid: no need is for the same date"),
        ("jobs: {j: {trigger: needs, params: {day: 2026-01-01}}}\nneeds: fx", "1:37 invalid: the trigger gives 'day' its value."),
        ("jobs: {j: {schedule: '@daily', needs: fx}}", "1:32 invalid: a job has no key 'needs'. It belongs to the chain"),
    ],
    ids=lambda text: text[:50],
)  # fmt: skip
def test_a_mistake_is_reported_at_its_place(project, head, expected):
    write_chain(project, "c", head)
    (found,) = errors(project)
    assert found.startswith(expected)


def test_a_chain_with_needs_must_have_a_business_date(project):
    write_chain(project, "c", "needs: [fx]", day="day: {type: date, identifying: false}")
    assert errors(project) == [
        "1:1 no-business-date: a chain with 'needs' must have a business date."
        " Remove 'identifying: false' from its parameter 'day'."
    ]


def test_a_chain_with_needs_cannot_be_nested(project):
    write_chain(project, "inner", "needs: [fx]")
    write_chain(project, "c", step="{chain: inner}")
    assert errors(project)[0].startswith("3:20 nested-needs: inner has needs, so it cannot be nested.")


def test_every_form_is_valid_and_a_broken_chain_does_not_break_those_that_need_it(project):
    project.chain("steps: [", "broken")
    needs = "[fx, by_hand, broken, sales, {chain: c, date: previous, timeout: 2d}, {chain: files, params: {path: a}}]"
    head = f"needs: {needs}\ndate_param: day\ndates: FREQ=DAILY\non_stale: Rerun"
    write_chain(
        project,
        "c",
        head,
        "trigger: Needs",
        "until: {type: date, default: '{{ day }}'}",
        day="day: {type: date}",
    )
    assert [report["verdict"] for report in project.json("validate", "c")["chains"]] == ["proved"]

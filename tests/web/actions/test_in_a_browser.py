import pytest

from tests.browser import press, shows
from tests.web.actions.browsing import (
    flaky_chain,
    press_and_lose_the_answer,
    start_retry_and_approve,
    two_operators,
)


def test_a_form_lives_after_a_cancelled_load_and_acts_once(project, visit):
    project.one_step({"wait": {"event": "go"}})
    page = visit("operator", "events/send")
    page.get_by_label("Name", exact=True).fill("go")
    press_and_lose_the_answer(page, "Send the event")
    press(page, "Send the event")
    shows(page.locator("main"), "nothing was done twice")
    assert len(project.json("view", "events")) == 1


@pytest.mark.slow
def test_two_operators_with_a_resent_and_a_stale_form(browser, project, site):
    project.chain(flaky_chain(project.root), "flaky")
    with two_operators(browser, project) as (home, first, second):
        start_retry_and_approve(home, first, second, project)
    assert len(site.call("/runs")) == 1

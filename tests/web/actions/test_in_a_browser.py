from tests.web.actions.browsing import flaky_chain, start_retry_and_approve, two_operators


def test_two_operators_with_a_resent_and_a_stale_form(browser, project, site):
    project.chain(flaky_chain(project.root), "flaky")
    with two_operators(browser, project) as (home, first, second):
        start_retry_and_approve(home, first, second, project)
    assert len(site.call("/runs")) == 1

"""Follow a growing log in a browser, wherever the step runs."""

from tests.browser import shows

# It prints more than a page holds, and as much again once the file `go` is in the folder $GATES.
CHATTY = """
    steps:
      s: {shell: 'seq 1000; until [ -e "$GATES/go" ]; do sleep 0.05; done; seq 1001 2000'}
    rules: ['TRUE -> START s', 's COMPLETED -> END s.ERROR_CODE']
"""


def read_while_it_grows(page, open_gate):
    """The lines that are being read stay where they are, the page says so, and it catches up when asked."""
    log, held = page.locator("#log"), page.locator("#held")
    shows(log, "999\n1000")
    log.evaluate("log => log.scrollTop = 200")
    being_read = log.inner_text()
    open_gate()
    shows(page.locator("#state"), "SUCCEEDED")
    shows(held, "The log has new lines")
    assert held.is_visible()
    assert (log.inner_text(), log.evaluate("log => log.scrollTop")) == (being_read, 200)
    held.get_by_role("button").click()
    shows(log, "1999\n2000")
    assert held.is_hidden()
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2

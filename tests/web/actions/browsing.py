"""What two operators do in real browsers. It is the same on one machine and on a cluster."""

from contextlib import ExitStack, contextmanager

from tests.browser import press, shows, watched_page


def flaky_chain(folder):
    """`b` fails until the folder has a file `mended`, and the run then waits for an event."""
    return f"""
        params: {{region: {{default: north}}}}
        steps:
          b: {{shell: 'echo b >> "{folder}/executed"; test -e "{folder}/mended"', once: true}}
          approval: {{wait: {{event: approved, key: "{{{{ region }}}}"}}}}
        rules: ["TRUE -> START b", "b SUCCEEDED -> START approval", "approval SUCCEEDED -> END"]
    """


@contextmanager
def two_operators(browser, project):
    server = project.spawn("web", "--port", 0)
    link = dict(server.stdout.readline().split() for _ in range(2))["operator:"]
    home = link.split("?")[0]
    with ExitStack() as stack, watched_page(browser, home) as one, watched_page(browser, home) as other:
        stack.callback(server.kill)
        for page in (one, other):
            page.goto(link)
        yield home, one, other


def press_and_lose_the_answer(page, button):
    """The server acts, but the browser stays on the form, as it does after a cancelled load."""
    address = page.url.split("?")[0]
    page.route(address, lambda route: (route.fetch(max_redirects=0), route.fulfill(status=204)), times=1)
    with page.expect_response(lambda response: response.status == 204):
        page.get_by_role("button", name=button).click(no_wait_after=True)


def start_retry_and_approve(home, first, second, files):
    first.goto(f"{home}chains/flaky/run")
    first.get_by_label("region").fill("south ")
    press(first, "Update the plan")
    first.wait_for_load_state()

    press_and_lose_the_answer(first, "Start the run")
    press(first, "Start the run")
    shows(first.locator("main"), "nothing was done twice")
    shows(first.locator("#state"), "STALLED")

    run_page = first.url
    second.goto(run_page)
    for page in (first, second):
        press(page, "Retry b")
        page.get_by_label("Even if it is marked once").check()
    files.write("mended", "")
    press(first, "Alter the step")
    shows(first.locator("main"), "approval waits for the event approved with key south")
    press(second, "Alter the step")
    shows(second.get_by_role("alert").filter(visible=True), "the step b has changed since you saw it")
    shows(second.locator("[name=step]"), "b (SUCCEEDED)")

    press(first, "Send the event")
    first.wait_for_url("**/events/send?*")
    press(first, "Send the event")
    shows(first.locator("#state"), "SUCCEEDED")
    assert first.url == run_page
    assert files.read("executed").split() == ["b", "b"]

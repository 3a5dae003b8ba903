"""The rejects and the steps of nested runs, on every surface."""

import csv
import html
import io
import re
import shlex

import pytest

from tests.browser import press, shows
from tests.web.nested_rejects import find_and_download, write_nested_loads
from tests.web.site import bearer, words


def download(site, path):
    response = site.signed_in("viewer").get(path, headers=bearer("viewer"))
    assert (response.status_code, response.is_streamed) == (200, True)
    return response.headers["Content-Disposition"], response.data


@pytest.fixture
def restarted(project):
    """Run 1 fails, with runs 2 to 4 inside. Run 5 restarts it, and keeps those."""
    write_nested_loads(project.write)
    project.cli("run", "c", code=1)
    project.write("mended", "")
    assert project.json("restart", 1)["run"] == 5


def test_nested_rejects_reach_every_surface_and_outlast_a_restart(site, project, restarted):
    for run in (1, 5):
        listed = project.json("rejects", run)["rejects"]
        assert [each["step"] for each in listed] == [
            "own",
            *["all.each[north].load"] * 60,
            *["all.each[south].load"] * 2,
        ]
        assert site.call(f"/runs/{run}/rejects?limit=100") == listed
        for page in (site.page(f"/runs/{run}"), site.page(f"/runs/{run}/report")):
            assert "Rejects 63" in words(page)
    assert "Rejects 62" in words(site.page("/runs/5/steps/all"))
    assert "Rejects" not in site.page("/runs/5/steps/last")
    assert site.call("/runs/5/rejects?page=2") == listed[50:]
    assert site.call("/runs/5/rejects?step=ALL.each[south]") == listed[-2:]
    assert "51 to 63 of 63" in words(site.page("/runs/5/rejects?page=2"))
    assert (
        "Did you mean 'all.each.load'?" in site.call("/runs/5/rejects?step=all.each.lod", status=400)["error"]
    )
    site.call("/runs/9/rejects", status=404)

    # Each command that is printed works, and gives the file that the page offers.
    commands = re.findall(r"chainflow (rejects .*)", project.cli("rejects", 5).stderr)
    assert commands == re.findall(r"<code>chainflow (rejects .*)</code>", html.unescape(site.page("/runs/5")))
    for command, lines in zip(commands, (1, 62), strict=True):
        _, _, step, _, file = arguments = shlex.split(command)
        project.cli(*arguments)
        _, content = download(site, f"/runs/5/rejects/export.csv?step={step}")
        assert (content, content.count(b"\n")) == ((project.root / file).read_bytes(), 1 + lines)
    assert "one of: own, all.each.load" in site.call("/runs/5/rejects/export.csv", status=400)["error"]

    disposition, content = download(site, "/api/v1/runs/5/rejects/rejects.csv?step=all.each[south].load")
    assert disposition == "attachment; filename=rejects-5-all-each-south-load.csv"
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert [(row["line"], row["content"].strip()) for row in rows] == [
        ("3", "'=south(0),2,extra"),
        ("4", "'=south(1),2,extra"),
    ]

    # The steps of nested runs are searched too.
    found = site.call("/runs/1/steps?q=LOAD&state=succeeded&limit=1&page=2")
    assert [(each["path"], each["counters"]["skip"]) for each in found] == [("all.each[south].load", 2)]
    assert re.findall(r'/steps/(\w+)">', site.page("/runs/1?state=failed").partition('id="steps"')[2]) == [
        "last"
    ]
    assert "is no state of a step" in site.page("/runs/1?state=gone", status=400)

    (project.root / project.folder.checkpoints).write_text("This is no database. " * 50)
    assert re.search("Rejects 63 .* cannot be read", words(site.page("/runs/5")))
    site.call("/runs/5/rejects/rejects.csv", status=503)


@pytest.mark.slow
def test_a_redone_nested_step_has_only_its_new_rejects(project, restarted):
    project.write("north.csv", "n,m\n1,2\n")
    run = project.json("restart", 5, "--again", "--from", "all")["run"]
    assert [len(project.json("rejects", each)["rejects"]) for each in (1, 5, run)] == [63, 63, 3]


@pytest.mark.slow
def test_rejects_and_filters_in_a_browser(project, restarted, visit):
    page = visit("viewer")
    find_and_download(page)
    press(page, "Runs")
    page.get_by_label("Search").fill("REG")
    page.get_by_label("State").select_option("SUCCEEDED")
    page.get_by_label("Parameter").fill("region=south")
    press(page, "Filter")
    shows(page.locator("#runs tbody"), re.compile(r"^\s*#4 region[^#]*#2[^#]*$"))
    assert page.get_by_label("Search").input_value() == "REG"
    press(page, "Clear")
    shows(page.locator("#runs tbody"), "#5 c")

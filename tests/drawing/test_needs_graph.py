from xml.etree.ElementTree import fromstring

import pytest

from chainflow.api.chains.graph import needs_graph
from chainflow.api.context import Context
from chainflow.drawing.colours import AMBER, GREEN
from chainflow.drawing.graph_svg import as_svg
from tests.needs.workspaces import DAILY, WEEKDAYS, write_chain

SVG = "{http://www.w3.org/2000/svg}"
WEEK = "{from: '{{ day | add_days(-6) }}', to: '{{ day }}'}"


@pytest.fixture(autouse=True)
def estate(project):
    write_chain(project, "alone", job=DAILY)
    write_chain(project, "fx", job=WEEKDAYS)
    write_chain(project, "sales", job=f"{DAILY}, params: {{region: eu}}", params="region: {}")
    write_chain(
        project, "mix", "needs: [{chain: FX, if_unplanned: skip}, {chain: mix, date: previous}]", DAILY
    )
    write_chain(
        project, "report", f"needs: [mix, {{chain: sales, date: {WEEK}, params: {{region: eu}}}}]", DAILY
    )


def edges(drawn):
    names = {node["id"]: node["label"] for node in drawn["nodes"]}
    return [
        (names[each["source"]], names[each["target"]], each["kind"], each["label"]) for each in drawn["edges"]
    ]


def test_each_need_is_an_edge_to_the_chain_that_waits(project):
    drawn = project.json("graph", "--needs")
    assert [node["label"] for node in drawn["nodes"]] == ["fx", "mix", "sales", "report"]
    assert edges(drawn) == [
        ("fx", "mix", "optional", ""),
        ("mix", "mix", "normal", "previous"),
        ("mix", "report", "normal", ""),
        ("sales", "report", "normal", "day | add_days(-6) to day, region=eu"),
    ]
    assert "n0 -.-> n1" in project.cli("graph", "--needs").stdout
    assert 'n0 -> n1 [style="dashed"];' in project.cli("graph", "--needs", "--format", "dot").stdout


@pytest.mark.parametrize(
    ("name", "shown"), [("mix_job", "fx mix report"), ("sales", "sales report"), ("alone", "alone")]
)
def test_one_chain_has_what_lies_above_and_below_it(project, name, shown):
    assert [node["label"] for node in project.json("graph", "--needs", name)["nodes"]] == shown.split()
    fromstring(project.cli("graph", "--needs", name, "--format", "svg").stdout)


def test_the_earliest_error_is_marked_unless_plain(project):
    write_chain(project, "mail", "needs: [fx]", DAILY)
    drawn = project.json("graph", "--needs")
    assert [node["label"] for node in drawn["nodes"] if node["on_path"]] == ["fx", "mail"]
    assert "will wait for ever, because fx does not run on" in drawn["caption"]
    assert (
        project.json("graph", "--needs", "--plain")["caption"]
        == project.json("graph", "--needs", "sales")["caption"]
        == ""
    )


def test_a_chain_that_cannot_be_read_is_drawn_as_invalid(project):
    project.chain("steps: [", "fx")
    drawn = project.json("graph", "--needs")
    assert (drawn["nodes"][0]["label"], drawn["nodes"][0]["state"]) == ("FX", "invalid")
    assert drawn["caption"].startswith("The needs of fx are not shown.")
    project.cli("graph", "--needs", "fx", code=2)


def test_a_page_can_colour_and_link_the_chains(project):
    drawn = needs_graph(Context(project.folder), "mix", plain=True, states={"fx": "done", "mix": "stale"})
    svg = fromstring(as_svg(drawn, embedded=True, link=lambda name: f"/chains/{name}"))
    links = {link.get("href"): link[0] for link in svg.iter(f"{SVG}a")}
    assert list(links) == ["/chains/fx", "/chains/mix", "/chains/report"]
    assert (links["/chains/mix"].get("class"), links["/chains/mix"].get("data-chain")) == (
        "node chain state-stale",
        "mix",
    )
    assert [group.find(f"{SVG}rect").get("stroke") for group in links.values()][:2] == [GREEN, AMBER]


def test_mistaken_commands(project):
    assert "or give --needs" in project.cli("graph", code=2).stderr
    assert "takes one chain" in project.cli("graph", "--needs", "fx", "mix", code=2).stderr
    assert "Did you mean 'mix'?" in project.cli("graph", "--needs", "mixx", code=2).stderr
    for name in ("mix", "report"):
        (project.root / f"chains/{name}.yaml").unlink()
    assert "no chain has needs" in project.cli("graph", "--needs", code=2).stderr

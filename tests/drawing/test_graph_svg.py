import random
from itertools import combinations, pairwise
from xml.etree.ElementTree import fromstring

import pytest

from chainflow.drawing.graph import graph_of
from chainflow.drawing.graph_svg import as_svg
from chainflow.protocols.errors import BadInput
from chainflow.protocols.states import StepState
from chainflow.rules.parsing.parser import parse_rules
from chainflow.rules.syntax import End, Rule, RuleSet, Start, Stop
from tests.analysis.random_chains import random_condition

SVG = "{http://www.w3.org/2000/svg}"
CHAIN = parse_rules(["a", "<b>&'x"], "TRUE -> START a\na EXIT_STATUS = '\x01</text>' -> START \"<b>&'x\"")


def picture(rule_set, states=None, **options):
    return fromstring(as_svg(graph_of("c", rule_set, states), embedded=True, **options))


def boxes(svg):
    sides = (
        [float(rect.get(key)) for key in ("x", "y", "width", "height")] for rect in svg.iter(f"{SVG}rect")
    )
    return [(x, y, x + width, y + height) for x, y, width, height in sides]


def test_it_needs_no_style_or_script_and_names_stay_text():
    svg = picture(CHAIN, link=lambda step: f"/steps?name={step}")
    tags = {element.tag.removeprefix(SVG) for element in svg.iter()}
    assert tags == {"svg", "g", "a", "title", "rect", "text", "path", "polygon"}
    assert not [element for element in svg.iter() if "style" in element.attrib]
    assert "<b>&'x" in [text.text for text in svg.iter(f"{SVG}text")]
    assert [link.get("href") for link in svg.iter(f"{SVG}a")] == ["/steps?name=a", "/steps?name=<b>&'x"]


def test_a_state_is_a_class_and_a_word_and_moves_nothing():
    before, after = (picture(CHAIN, {"a": state}) for state in (StepState.RETRY_SCHEDULED, StepState.FAILED))
    node = before.find(".//*[@data-step='a']")
    assert node.get("class") == "node step state-retry-scheduled"
    assert [text.text for text in node.iter(f"{SVG}text")] == ["a", "RETRY SCHEDULED"]
    assert boxes(before) == boxes(after)


@pytest.mark.parametrize("seed", range(3))
def test_any_rules_are_drawn_whole_with_no_box_on_another(seed):
    rng = random.Random(seed)
    for _ in range(25):
        steps = tuple("abcdefgh"[: rng.randint(2, 8)])
        actions = [
            End(),
            End(1),
            *(verb(tuple(rng.sample(steps, 2))) for verb in (Start, Start, Start, Stop)),
        ]
        rules = [
            Rule(random_condition(rng, steps, depth=2), a) for a in rng.sample(actions, rng.randint(0, 6))
        ]
        rule_set = RuleSet(steps, tuple(rules))
        graph, svg = graph_of("c", rule_set), picture(rule_set)
        assert (len(boxes(svg)), len(list(svg.iter(f"{SVG}path")))) == (len(graph.nodes), len(graph.edges))
        for one, other in combinations(boxes(svg), 2):
            assert one[2] < other[0] or other[2] < one[0] or one[3] < other[1] or other[3] < one[1]
        for left, top, right, bottom in boxes(svg):
            assert 0 <= left < right <= float(svg.get("width"))
            assert 0 <= top < bottom <= float(svg.get("height"))


@pytest.mark.parametrize("shape", ["wide", "long"])
def test_two_hundred_steps_scroll_down_and_not_across(shape):
    steps = [f"load_table_{number}" for number in range(200)]
    rules = {
        "wide": f"TRUE -> START {', '.join(steps)}",
        "long": "\n".join(f"{a} SUCCEEDED -> START {b}" for a, b in pairwise(steps)),
    }
    svg = picture(parse_rules(steps, f"{rules[shape]}\nANY(*) FAILED -> END 1"))
    assert float(svg.get("width")) < 1100


def test_a_chain_that_is_too_large_is_refused():
    with pytest.raises(
        BadInput, match=r"c has 1,001 nodes and 0 edges\. An SVG takes 1,000 and 2,000; use --format dot"
    ):
        picture(RuleSet(tuple(map(str, range(1000))), ()))

"""Every route is tried with every role. A new route needs a line in RULES."""

from typing import NamedTuple

import pytest

from tests.web.roles.teams import DAY, MARKER, VISITORS, leaks
from tests.web.site import hidden_fields

SIGNED_IN = set(VISITORS) - {"nobody", "removed"}
OPERATORS = {name for name in SIGNED_IN if name.endswith("operator")}
# All of them are in the group that approves.
NAMED = {name for name in SIGNED_IN if not name.startswith("shared")}


class Rule(NamedTuple):
    """Says who may send a request. Its texts may have the {side} and its {failed}, {live} or {waiting} run."""

    allowed: set[str]
    method: str
    path: str
    fields: dict | None = None
    status: int = 200
    # For a limited person who asks for what is another team's.
    outside: int = 404


def public(path, status=200, method="GET"):
    return Rule(set(VISITORS), method, path, status=status)


def look(path, allowed=SIGNED_IN, **more):
    return Rule(allowed, "GET", path, **more)


def call(path, fields=None, status=200, allowed=OPERATORS, **more):
    return Rule(allowed, "POST", f"/api/v1{path}", fields or {}, status, **more)


def form(path, fields=None, **more):
    return [look(path, OPERATORS, **more), Rule(OPERATORS, "POST", path, fields or {}, 303, **more)]


APPROVAL = "/runs/{live}/steps/check"
RULES = [
    public("/static/style.css"),
    public("/healthz"),
    public("/sign-in", 401),
    public("/sign-in", 401, "POST"),
    # This workspace has no provider.
    public("/sign-in/provider", 404),
    public("/sign-in/callback", 404),
    # Someone who has been removed can still end their session.
    Rule(SIGNED_IN | {"removed"}, "POST", "/sign-out", status=303),
    *map(
        look, ["/", "/runs", "/chains", "/jobs", "/grid?from=2026-01-31&to=2026-02-01", "/plan", "/approvals"]
    ),
    *map(look, ["/needs?date=2026-02-01", "/metrics", "/api/v1/openapi.json"]),
    *(
        look(f"/api/v1/{name}")
        for name in ("status", "plan", "runs", "instances", "chains", "jobs", "approvals")
    ),
    look("/api/v1/grid?from=2026-01-31&to=2026-02-01"),
    *map(look, ["/chains/{side}_load", "/jobs/{side}_job", f"/grid/{{side}}_load/{DAY}"]),
    *(look(f"/runs/{{failed}}{end}") for end in ("/steps/say", "/report")),
    look("/api/v1/runs/{failed}/steps"),
    *(
        look(f"{prefix}/runs/{{failed}}{end}")
        for prefix in ("", "/api/v1")
        for end in ("", "/steps/say/log", "/rejects", "/rejects/rejects.csv")
    ),
    *(look(f"{prefix}{APPROVAL}/approval") for prefix in ("", "/api/v1")),
    *(look(f"{prefix}{APPROVAL}/approval/files/1", NAMED) for prefix in ("", "/api/v1")),
    Rule(NAMED, "POST", f"{APPROVAL}/approval", {"decision": "approve"}, 303),
    call(f"{APPROVAL}/approve", allowed=NAMED),
    call(f"{APPROVAL}/reject", {"reason": "no"}, allowed=NAMED),
    *form("/jobs/{side}_job/run"),
    *form("/runs/{failed}/restart"),
    *form("/chains/{side}_load/backfill?from=2025-01-31", {"from": "2025-01-31"}),
    *form("/runs/{live}/stop"),
    *form("/runs/{waiting}/waive", {"waive": "{side}_load", "reason": "why"}),
    *form("/jobs/{side}_job/disable"),
    *form("/events/send?name={side}_go", {"name": "{side}_go"}, outside=403),
    call("/chains/{side}_load/run", status=201),
    call("/runs/{failed}/restart", status=201),
    call("/jobs/{side}_job/backfill", {"from": "2025-01-31", "to": "2025-01-31"}, 201),
    call("/runs/{live}/stop"),
    call("/runs/{live}/resume"),
    call("/runs/{waiting}/alter", {"steps": ["s"], "flags": {"pause": True}}),
    call("/runs/{failed}/abandon"),
    call("/runs/{waiting}/waive", {"waive": ["{side}_load"], "reason": "why"}),
    call("/chains/{side}_load/disable"),
    call("/events", {"name": "{side}_go"}, 201, outside=403),
]


def for_side(value, side, runs):
    if isinstance(value, dict):
        return {key: for_side(each, side, runs) for key, each in value.items()}
    if isinstance(value, list):
        return [for_side(each, side, runs) for each in value]
    if not isinstance(value, str):
        return value
    return value.format(side=side, **dict(zip(("failed", "live", "waiting"), runs, strict=True)))


def request_of(teams, rule, side):
    """Return the arguments of a request that does its work for anybody who is let through."""
    runs = [teams.run_of(f"{side}_{chain}") or 9999 for chain in ("load", "gate", "next")]
    path, fields = for_side(rule.path, side, runs), for_side(rule.fields, side, runs)
    if fields is not None and not path.startswith("/api/"):
        shown = hidden_fields(teams.visitors["named operator"].get(path).text)
        path, fields = path.partition("?")[0], fields | {"confirm": shown.get("confirm", "")}
    return rule.method, path, fields


def test_every_route_has_a_rule_and_every_rule_a_route(site):
    adapter = site.app.url_map.bind("localhost")
    routes = {
        (route.rule, method)
        for route in site.app.url_map.iter_rules()
        for method in route.methods - {"HEAD", "OPTIONS"}
    }
    paths = ((for_side(rule.path, "ours", [1, 2, 3]).partition("?")[0], rule.method) for rule in RULES)
    assert {
        (adapter.match(path, method, return_rule=True)[0].rule, method) for path, method in paths
    } == routes


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: f"{rule.method} {rule.path}")
def test_each_role_gets_what_its_rule_says(teams, rule):
    request = request_of(teams, rule, "ours")
    teams.undo_changes()
    for name, visitor in teams.visitors.items():
        response = visitor.send(*request)
        refusal = 403 if name in SIGNED_IN else 401
        assert response.status_code == (rule.status if name in rule.allowed else refusal), (
            name,
            response.text,
        )
        if name not in SIGNED_IN or name.startswith("limited"):
            assert not leaks(response), name
            if response.status_code == 303:  # The next page has the message.
                assert not leaks(visitor.get("/approvals")), name
        does_work = name in rule.allowed and rule.fields is not None
        changes = teams.undo_changes()
        # A person's signing out is in the audit trail.
        assert bool(changes) == does_work or rule.path == "/sign-out", (name, changes)


@pytest.mark.parametrize(
    "rule",
    [rule for rule in RULES if "{" in f"{rule.path}{list((rule.fields or {}).values())}"],
    ids=lambda rule: f"{rule.method} {rule.path}",
)
def test_what_is_outside_the_limit_is_answered_as_if_it_did_not_exist(teams, rule):
    hidden, absent = request_of(teams, rule, MARKER), request_of(teams, rule, "zzz")
    assert teams.visitors["named operator"].send(*hidden).status_code == rule.status
    teams.undo_changes()
    numbers = [teams.run_of(f"{MARKER}_{chain}") for chain in ("load", "gate", "next")]
    for name in ("limited viewer", "limited operator"):
        one, other = (teams.visitors[name].send(*request) for request in (hidden, absent))
        assert one.status_code == other.status_code == (rule.outside if name in rule.allowed else 403), (
            one.text
        )
        assert not teams.undo_changes()
        # Each repeats what was asked for.
        assert one.text.replace(MARKER, "zzz") in {other.text.replace("9999", str(each)) for each in numbers}

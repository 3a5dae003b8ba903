import pytest

from chainflow.engine.launch.verdict_cache import CachedVerdict
from chainflow.protocols.states import Verdict
from chainflow.scheduler.workspace_snapshot import read_snapshot
from chainflow.store.database import Store
from chainflow.workspace import files

SETTINGS = """
    chains: [chains/**/*.yaml]
    vars: {used: one, unused: one}
    connections: {dwh: 'sqlite:///a.db'}
    defaults: {step: {connection: dwh, transaction: true}}
    programs: {p: {run: 'echo one'}}
    calendars: {closed: {file: closed.txt}, open: 'FREQ=DAILY;EXCLUDE=closed'}
"""
DATED = "params: {day: {type: date, default: '{{ planned.date() }}'}}\n"
CHAINS = {
    "plain": ("{run: 'echo a'}", ""),
    "child": ("{run: 'echo a'}", ""),
    "parent": ("{chain: child}", ""),
    "with_var": ("{run: 'echo {{ vars.used }}'}", ""),
    "with_program": ("{program: p}", ""),
    "with_sql": ("{sql_file: q.sql}", ""),
    "with_calendar": ("{run: 'echo a'}", "jobs: {j: {schedule: open}}"),
    "feed": ("{run: 'echo a'}", DATED),
    "needy": ("{run: 'echo a'}", DATED + "needs: [feed]"),
    "rescued": ("{run: 'echo a'}", "deadline: {within: 1h, alerts: [{start: plain}]}"),
}


def essence(snapshot):
    chains = {name: (chain.digest, dict(chain.vars)) for name, chain in snapshot.active.items()}
    return chains, snapshot.errors


@pytest.mark.parametrize(
    ("file", "old", "new", "reread", "changed", "broken"),
    [
        ("chains/x/plain.yaml", "echo a", "echo b", "plain", "plain", ""),
        ("chains/x/child.yaml", "echo a", "echo b", "child", "child parent", ""),
        ("chains/x/child.yaml", "run:", "runn:", "child", "", "child parent"),
        ("chains/x/feed.yaml", DATED, "", "feed", "feed", "needy"),
        ("chains/x/plain.yaml", "steps:", "chain: other\nsteps:", "plain", "other", ""),
        ("chains/x/plain.yaml", None, None, "rescued", "", "rescued"),
        ("chainflow.yaml", "a.db", "b.db", "", "", ""),
        ("chainflow.yaml", "unused: one", "unused: two", "", "", ""),
        ("chainflow.yaml", "{used: one", "{used: two", "with_var", "with_var", ""),
        ("chainflow.yaml", "echo one", "echo two", "with_program", "with_program", ""),
        ("chainflow.yaml", "transaction: true", "transaction: false", "with_sql", "with_sql", ""),
        ("chainflow.yaml", "dwh", "mart", "with_sql", "with_sql", ""),
        ("q.sql", "1", "2", "with_sql", "with_sql", ""),
        ("closed.txt", "2026-01-01", "2026-01-02", "with_calendar", "", ""),
    ],
)
def test_only_what_an_edit_touches_is_read_again(
    project, monkeypatch, file, old, new, reread, changed, broken
):
    monkeypatch.setattr(
        "chainflow.engine.launch.verdict_cache._prove", lambda _: CachedVerdict(Verdict.PROVED, None)
    )
    project.write("chainflow.yaml", SETTINGS)
    project.write("q.sql", "SELECT 1")
    project.write("closed.txt", "2026-01-01\n")
    for name, (step, head) in CHAINS.items():
        rules = "rules: ['TRUE -> START s', 's COMPLETED -> END']"
        project.write(f"chains/x/{name}.yaml", f"{head}\nsteps: {{s: {step}}}\n{rules}\n")
    with Store.open(project.folder.store) as store:
        before = read_snapshot(store, project.folder)
        assert not before.errors
        if old:
            project.write(file, project.read(file).replace(old, new) + "\n")
        else:
            (project.root / file).unlink()
        fresh, read, read_chain = read_snapshot(store, project.folder), set(), files.read_chain

        def recording(document, *rest):
            read.add(document.file.removeprefix("chains/x/").removesuffix(".yaml"))
            return read_chain(document, *rest)

        monkeypatch.setattr(files, "read_chain", recording)
        after = read_snapshot(store, project.folder, before)
    assert essence(after) == essence(fresh)
    assert read == set(reread.split())
    digests = {chain.digest for chain in before.active.values()}
    assert {name for name, chain in after.active.items() if chain.digest not in digests} == set(
        changed.split()
    )
    assert after.errors.keys() == set(broken.split())

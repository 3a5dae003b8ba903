"""The proof says of random estates what playing their calendars shows.

For more of them: python -m tests.needs.proof.test_against_playing_the_calendar FIRST_SEED LAST_SEED
"""

import sys
import tempfile
from collections import Counter, defaultdict
from copy import deepcopy
from pathlib import Path
from random import Random

from chainflow.api.chains.need_proof import prove_chains
from chainflow.needs.proof.horizon import Horizon
from chainflow.workspace.files import Workspace
from chainflow.workspace.folder import Folder
from tests.needs.proof.calendar_player import Play
from tests.needs.proof.random_estates import LAST, NOW, random_estate, write_estate


def prove(workspace, names):
    chains = [workspace.unique_chain(workspace.find(name)[0]) for name in names]
    proof = prove_chains(workspace, chains, Horizon(NOW, LAST))
    findings = [
        finding for each in proof.findings.values() for finding in each if finding.severity == "error"
    ]
    return findings, {chain.name for chain in proof.proved}


def needed_by(play, names):
    """The runs of these chains within the horizon, and all that they wait for until the play ends."""
    played = set(play.runs)
    pending = [run for run in play.runs if run.chain in names and run.day <= LAST]
    found = set(pending)
    while pending:
        new = (play.waits_for(pending.pop()) & played) - found
        found |= new
        pending += new
    return found


def outcome(play, names):
    """The dates that need something unplanned, by chain and need; the runs that never start; and the late ones."""
    runs, unplanned = needed_by(play, names), defaultdict(set)
    for run in runs:
        for index in play.unplanned(run):
            unplanned[run.chain, index].add(run.day)
    own = {run for run in runs if run.chain in names and run.day <= LAST}
    stuck = {run for run in runs if run not in play.started and run.day <= LAST}
    return unplanned, stuck, {run for run in own if run in play.started and play.is_late(run)}


def check(play, names, findings, proved):
    unplanned, stuck, late = outcome(play, names)
    by_code = defaultdict(list)
    for finding in findings:
        by_code[finding.code].append(finding)

    # A circle that runs forward is followed for longer than the play lasts.
    last = LAST if stuck else max(run.day for run in play.runs)
    found = {(each.chain.name, each.links[0].id.number): each.dates for each in by_code["need-unplanned"]}
    assert len(found) == len(by_code["need-unplanned"])
    assert up_to(last, found) == up_to(last, unplanned)

    assert bool(stuck) == bool(by_code["need-cycle"])
    for finding in by_code["need-cycle"]:
        days = {run.day for run in stuck if run.chain == finding.chain.name}
        assert {day for day in finding.dates if day <= LAST} <= days

    reported = {(each.chain.name, day) for each in by_code["need-too-late"] for day in each.dates}
    assert reported <= {(run.chain, run.day) for run in late}
    for run in late:
        assert (run.chain, run.day) in reported or is_held_up_by(play, run, late), run

    for name in proved:
        assert outcome(play, [name]) == ({}, set(), set())
    if not findings:
        assert proved >= {
            name
            for name in names
            if play.chains[name].needs and name in {run.chain for run in play.runs if run.day <= LAST}
        }


def up_to(last, dates_by_need):
    cut = {need: sorted(day for day in days if day <= last) for need, days in dates_by_need.items()}
    return {need: days for need, days in cut.items() if days}


def is_held_up_by(play, run, late):
    holding = [each for each in play.waits_for(run) if play.started[each] == play.started[run]]
    return any(each in late or is_held_up_by(play, each, late) for each in holding)


def check_fix(play, finding, edit):
    """With the edit, the finding's first date is sound, and no kind of trouble is new."""
    chains = deepcopy(play.chains)
    chain, number = chains[edit.link.chain.name], edit.link.id.number
    if edit.key == "serial":
        chain.serial = False
    elif edit.key == "date":
        chain.needs[number].date = edit.value
    else:
        chain.needs[number].skip = True
    before, after = outcome(play, chains), outcome(Play(chains), chains)
    assert after[0].keys() <= before[0].keys() or before[1]
    assert all(old or not new for old, new in zip(before[1:], after[1:], strict=True))
    if finding.code == "need-unplanned":
        assert (chain.name, number) not in after[0]


def check_seed(root, seed):
    """Return what was found, to show that the estates are not all alike."""
    random = Random(seed)
    chains = random_estate(random)
    write_estate(root, chains)
    workspace, play = Workspace(Folder(root)), Play(chains)
    findings, proved = prove(workspace, chains)
    check(play, chains, findings, proved)
    one = [random.choice(list(chains))]
    check(play, one, *prove(workspace, one))
    if fixes := [(finding, edit) for finding in findings for edit in finding.fixes]:
        check_fix(play, *random.choice(fixes))
    return {"endless" if "without end" in each.message else each.code for each in findings} or {"sound"}


def test_random_estates(tmp_path):
    seen = Counter()
    for seed in range(40):
        print(f"seed {seed}")
        seen.update(check_seed(tmp_path / str(seed), seed))
    assert seen.keys() == {"sound", "need-unplanned", "need-cycle", "endless", "need-too-late"}


if __name__ == "__main__":
    tally = Counter()
    for each in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        with tempfile.TemporaryDirectory() as folder:
            print(f"\rseed {each}", end=" ")
            tally.update(check_seed(Path(folder), each))
    print(dict(tally))

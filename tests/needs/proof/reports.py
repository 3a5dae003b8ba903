"""Read what `validate` says about needs."""

WORKDAYS = "schedule: 'FREQ=DAILY;BYDAY=MON,TUE,WED,THU,FRI;BYHOUR=18;EXCLUDE=bavaria'"
ALL_START = "Needs: every planned run up to {} can start."


def findings(project, *arguments, code=1, horizon="2027-03-31"):
    chains = project.json("validate", *arguments, "--horizon", horizon, code=code)["chains"]
    assert {chain["verdict"] for chain in chains} == {"proved"}
    return [each for chain in chains for each in chain["findings"] if "need" in each["code"]]


def only_finding(project, *arguments, **options):
    (finding,) = findings(project, *arguments, **options)
    return finding


def assert_all_start(project, horizon="2027-03-31"):
    assert project.cli("validate", "--horizon", horizon).stdout.splitlines()[-1] == ALL_START.format(horizon)


def days_from(number):
    return f"'{{{{ day | add_days({number}) }}}}'"

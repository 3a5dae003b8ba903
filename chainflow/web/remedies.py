"""Turn the command that a use case recommends into a link to the form that does the same."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from flask import url_for

from chainflow.api.catalog import find_chain, find_job
from chainflow.protocols.errors import BadInput
from chainflow.web.access import api_context


class RemedyLink(NamedTuple):
    """Holds the text of a button, what it leads to, and its address."""

    text: str
    meaning: str
    url: str


def remedy_link(words: Sequence[str]) -> RemedyLink | None:
    """Return the link for the words after "chainflow", or None if no page does what they do."""
    options: dict[str, Any] = {
        flag: "on" for flag in ("again", "downstream", "upstream") if f"--{flag}" in words
    }
    match words:
        case ["restart", run, *_]:
            url = url_for("forms.restart", run=int(run), **options)
            if "downstream" in options:
                meaning = f"Redoes all that is stale since run {run}, each once and in order."
                return RemedyLink("Redo what is stale", meaning, url)
            return RemedyLink(
                f"Restart run {run}", "A new run on today's files. You see its plan first.", url
            )
        case ["resume", run]:
            url = url_for("forms.act_on_run", run=int(run), verb="resume")
            return RemedyLink(f"Resume run {run}", "Carries on the same run.", url)
        case ["show", run]:
            return RemedyLink(f"Open run {run}", "Its page has the ways out.", url_for("pages.run", run=run))
        case ["run", target, *rest]:
            return _start_link(target, [text for flag, text in pairwise(rest) if flag == "-p"], options)
        case ["backfill", job, "--from", first, "--to", last, *_]:
            return _backfill_link(job, {"from": first, "to": last} | options)
        case ["alter", run, "--waive", *_]:
            meaning = f"Lets run {run} go without it. You give a reason."
            return RemedyLink("Waive a need", meaning, url_for("forms.waive", run=int(run)))
        case ["event", name, *rest]:
            url = url_for("forms.event", name=name, key=rest[1] if rest else None)
            return RemedyLink(f"Send the event {name}", "Lets the step that waits for it go on.", url)
        case ["approve", run, step]:
            url = url_for("approvals.page", run=run, step=step)
            return RemedyLink("Open the approval", "Shows what is asked, and who has decided.", url)
        case ["enable", kind, name]:
            url = url_for("forms.set_enabled", kind=kind, name=name, verb="enable")
            return RemedyLink(f"Enable {name}", f"The {kind} is disabled.", url)
        case ["validate"]:
            return RemedyLink("See the chains", "A file has a mistake.", url_for("pages.chains"))
    return None


def _start_link(target: str, params: Sequence[str], options: dict[str, Any]) -> RemedyLink:
    given: dict[str, Any] = {f"p.{name}": text for name, _, text in (each.partition("=") for each in params)}
    url = url_for("forms.start", kind=_kind_of(target), name=target, **given, **options)
    if "again" in options:
        return RemedyLink("Correct it", "Redoes it, and all that used it. You see the plan first.", url)
    if "downstream" in options:
        return RemedyLink("Redo what is stale", f"Redoes all that is stale since {target} was redone.", url)
    return RemedyLink(f"Run {target}", f"Starts it with {', '.join(params)}.", url)


def _backfill_link(job: str, options: dict[str, Any]) -> RemedyLink | None:
    try:
        chain = find_job(api_context(), job).chain
    except BadInput:  # The job is new in a file that has not been loaded.
        return None
    needs = ", and first whatever those need" if "upstream" in options else ""
    url = url_for("forms.backfill", name=chain, job=job, **options)
    return RemedyLink("Backfill", f"Runs the job {job} for a span of dates{needs}.", url)


def _kind_of(target: str) -> str:
    """Tell a chain from a job as the command line does, where the chain wins."""
    try:
        find_chain(api_context(), target)
    except BadInput:
        return "job"
    return "chain"

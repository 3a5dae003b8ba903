"""Ask every surface for the same facts: the command line, the SQL views, the pages, the API and the metrics.

Each reader returns what every surface that has the fact says, by the surface's name.
"""

import html
import re
from datetime import datetime
from functools import cache

from prometheus_client.parser import text_string_to_metric_families

from tests.web.site import bearer, words

LIVE = ("QUEUED", "RUNNING", "CHAIN_STALLED", "DEAD")


def badges(markup):
    """The states that a piece of a page shows, spelled as the API does."""
    found = re.findall(r'class="badge \w+"><i[^>]*>.</i>([^<]*)<', markup)
    return [text.replace(" ", "_") for text in found]


def run_badge(markup):
    return badges(markup)[0].replace("STALLED", "CHAIN_STALLED")


def row_with(page, href):
    """The table row that has a link to this address in its first cell."""
    rows = (row for row in page.split("<tr")[1:] if "<td" in row)
    return next(row for row in rows if f'href="{href}"' in row.split("<td")[1])


def one(entries, key, value):
    (found,) = (entry for entry in entries if entry[key] == value)
    return found


class Surfaces:
    """Reads each surface once, so it shows the workspace as it stood at one moment."""

    def __init__(self, site):
        project, client = site.project, site.signed_in("viewer")

        def page(path):
            response = client.get(path, headers=bearer("viewer") if path == "/metrics" else {})
            assert response.status_code == 200, (path, response.text)
            return response.text

        self.page, self.api, self.json, self.sql = map(cache, (page, site.call, project.json, project.sql))
        self.text = cache(lambda *arguments: project.cli(*arguments).stdout)
        self.metrics = {
            (sample.name.removeprefix("chainflow_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.page("/metrics"))
            for sample in family.samples
        }

    def run_state(self, run):
        chain = self.api(f"/runs/{run}")["chain"]
        said = {
            "show": re.match(r"Run \d+ of \w+: (\w+)", self.text("show", run))[1],
            "show json": self.json("show", run)["state"],
            "api run": self.api(f"/runs/{run}")["state"],
            "api runs": one(self.api("/runs"), "run", run)["state"],
            "run page": run_badge(self.page(f"/runs/{run}").split('id="state"')[1]),
            "runs page": run_badge(row_with(self.page("/runs"), f"/runs/{run}")),
            "chains page": re.search(rf'title="Run {run}: (\w+)', self.page("/chains"))[1],
        }
        if not self.api(f"/runs/{run}")["ended"]:
            said["status json"] = one(self.json("status")["running"], "run", run)["state"]
            said["api status"] = one(self.api("/status")["running"], "run", run)["state"]
            said["status"] = re.search(rf"\n +{run} +{chain} .*?({'|'.join(LIVE)})", self.text("status"))[1]
            said["metrics"] = ", ".join(state for state in LIVE if self.metrics["live_runs", chain, state])
        if said["show"] != "DEAD":  # A view cannot know that.
            said["view"] = self.sql(
                f"SELECT run_state FROM user_scheduler_running_chains WHERE run_id = {run} UNION SELECT status"
                f" FROM user_scheduler_job_run_details WHERE run_id = {run} AND job_subname IS NULL"
            )[0][0]
        return said

    def step_state(self, run, step):
        """The state of a step, and whether it is shown with a duration."""
        reported = one(self.api(f"/runs/{run}")["steps"], "step", step)
        line = re.search(rf"\n{step} +(\w+)(.*)", self.text("show", run))
        row = row_with(self.page(f"/runs/{run}"), f"/runs/{run}/steps/{step}")
        own = self.page(f"/runs/{run}/steps/{step}").split('id="state"')[1]
        state, has_clock = (
            "DEAD" if reported.get("dead") else reported["state"],
            re.compile(r"\dm?s\b").search,
        )
        return {
            "api": (state, not reported.get("dead")),
            "show": (line[1], bool(has_clock(line[2]))),
            "run page": (badges(row)[0], bool(has_clock(words(row)))),
            "step page": (badges(own)[0], bool(has_clock(words(own.split('id="definition"')[0])))),
        }

    def flag(self, run, name):
        """Whether a run is `late` or `stale`."""
        chain, badge = self.api(f"/runs/{run}")["chain"], {"late": "MET LATE", "stale": "It is stale"}[name]
        return {
            "show": f"it is {name}" in self.text("show", run),
            "show json": self.json("show", run)[name],
            "api": self.api(f"/runs/{run}")[name],
            "api instances": one(self.api(f"/instances?chain={chain}"), "run_id", run)[name] == "TRUE",
            "view": self.sql(f"SELECT {name} FROM user_scheduler_instances WHERE run_id = {run}")
            == [("TRUE",)],
            "run page": badge in self.page(f"/runs/{run}"),
        }

    def blame(self, run):
        """The path of the step that is to blame."""
        chain = self.api(f"/runs/{run}")["chain"]
        issue = next(each for each in self.api("/status")["attention"] if each["run"] == run)
        return {
            "api status": issue["detail"].split()[0],
            "status": re.search(rf"  Run {run} of {chain}(?: for \S+)?  +(\S+)", self.text("status"))[1],
            "overview": re.search(rf"Run {run} of {chain}(?: for \S+)? (\S+)", words(self.page("/")))[1],
            "show": re.search(r"\n(\S+) failed[.:]", self.text("show", run))[1],
            "run page": re.search(r"(\S+) failed with code", words(self.page(f"/runs/{run}")))[1],
        }

    def attention(self):
        """What needs attention, as a list of states and subjects."""
        entries = (
            self.page("/").partition('aria-label="Needs attention"')[2].split("</ul>")[0].split("<li>")[1:]
        )
        section = re.search(r"needs? attention\n(.*?)\n\n", self.text("status"), re.DOTALL)[1]
        return {
            "status": [tuple(re.split("  +", line.strip())[:2]) for line in section.splitlines()[1:]],
            "status json": [(each["state"], each["subject"]) for each in self.json("status")["attention"]],
            "api": [(each["state"], each["subject"]) for each in self.api("/status")["attention"]],
            "overview": [
                (
                    run_badge(entry),
                    html.unescape(words(re.search("<strong>(.*)</strong>", entry, re.DOTALL)[1])),
                )
                for entry in entries
            ],
        }

    def attention_count(self):
        return {
            "status": int(re.search(r"(\d+) things? needs? attention", self.text("status"))[1]),
            "overview": int(re.search(r"<h1>(\d+) thing", self.page("/"))[1]),
            "api": len(self.api("/status")["attention"]),
            "metrics": self.metrics["attention",],
        }

    def job_state(self, job):
        said = {
            "status": re.search(rf"\n  {job} +\w+ +(\w+)", self.text("status").split("\nJobs")[1])[1],
            "status json": one(self.json("status")["jobs"], "job_name", job)["state"],
            "api": one(self.api("/jobs"), "job_name", job)["state"],
            "jobs page": run_badge(row_with(self.page("/jobs"), f"/jobs/{job}")),
            "job page": run_badge(self.page(f"/jobs/{job}").split('id="state"')[1]),
            "metrics": next(key[2] for key in self.metrics if key[:2] == ("job_state", job)),
        }
        if said["api"] != "DEAD":
            said["view"] = self.sql(f"SELECT state FROM user_scheduler_jobs WHERE job_name = '{job}'")[0][0]
        return said

    def coming(self, job):
        """The times of day of a job's coming firings."""
        table = self.page(f"/jobs/{job}").partition('id="coming"')[2].split("</table>")[0]
        said = {
            "api": [time[11:16] for time in one(self.api("/jobs"), "job_name", job)["coming"]],
            "job page": re.findall(r"<td>\w+ \S+ (\d\d:\d\d)", table),
        }
        if said["api"]:  # Of a job that cannot fire, `next` lists the times and warns.
            said["next"] = [time[11:16] for time in self.json("next", job, "-n", 8)]
        return said

    def will_fire(self, job):
        return {
            "api": bool(one(self.api("/jobs"), "job_name", job)["next_run_date"]),
            "view": self.sql(f"SELECT next_run_date FROM user_scheduler_jobs WHERE job_name = '{job}'")
            != [(None,)],
            "overview": f'href="/jobs/{job}"' in self.page("/").split("Next firings")[1],
            "metrics": ("job_next_run_timestamp_seconds", job) in self.metrics,
        }

    def missed(self, job):
        """The days of the firings that a job has missed."""
        table = self.page(f"/jobs/{job}").partition('id="missed"')[2].split("</table>")[0]
        listed = one(self.api("/jobs"), "job_name", job)["missed"]
        return {
            "api": [str(datetime.fromisoformat(each["planned"]).date()) for each in listed],
            "job page": re.findall(r'<td class="time">(\S+)', table),
        }

    def verdict(self, chain):
        def shown(markup):
            return (
                next(each for each in badges(markup) if each != "DISABLED")
                .lower()
                .removesuffix("_on_purpose")
            )

        return {
            "api": one(self.api("/chains"), "chain_name", chain)["verdict"],
            "view json": one(self.json("view", "chains"), "chain_name", chain)["verdict"],
            "view": self.sql(f"SELECT verdict FROM user_scheduler_chains WHERE chain_name = '{chain}'")[0][0],
            "chains page": shown(row_with(self.page("/chains"), f"/chains/{chain}")),
            "chain page": shown(self.page(f"/chains/{chain}").split("<h1>")[1]),
        }


def assert_all_say(expected, said):
    others = {surface: value for surface, value in said.items() if value != expected}
    assert not others, f"expected {expected}, but {others}"

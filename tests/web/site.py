"""The application on a throwaway workspace, and chains that the tests share."""

import html
import re

from jinja2 import BytecodeCache

from chainflow.web import app
from chainflow.web.access import Role, Tokens
from chainflow.web.address import Address
from tests.project import eventually

TOKENS = {"viewer": "the-token-of-a-viewer", "operator": "the-token-of-an-operator"}
MARKUP = "<script>document.title='ran'</script><img src=x onerror=document.title='ran'>"

# It stalls at `load` until the file `mended` is there.
STALLING = """
params:
  day: {type: date, default: 2026-01-31}
steps:
  extract: {shell: "echo extract >> executed"}
  load: {shell: "echo load >> executed; test -e mended || { echo the disk is full; exit 3; }"}
  report: {shell: "echo report >> executed"}
rules: |
  TRUE -> START extract
  extract SUCCEEDED -> START load
  load SUCCEEDED -> START report
  report SUCCEEDED -> END
"""
FAILING = (
    STALLING
    + '  OTHERWISE -> END 1\njobs:\n  nightly: {schedule: "FREQ=DAILY;BYHOUR=2", timezone: Europe/Berlin}\n'
)


class _CompiledTemplates(BytecodeCache):
    """Keeps each test's application from compiling the templates anew."""

    def __init__(self):
        self._code = {}

    def load_bytecode(self, bucket):
        bucket.code = self._code.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket):
        self._code[bucket.key, bucket.checksum] = bucket.code


_COMPILED_TEMPLATES = _CompiledTemplates()


class Site:
    def __init__(self, project, address=None, tokens=TOKENS):
        self.project = project
        tokens = Tokens({Role(role): token for role, token in tokens.items()})
        self.app = app.create_app(app.Site(project.folder, address or Address("127.0.0.1", 8080), tokens))
        self.app.jinja_env.bytecode_cache = _COMPILED_TEMPLATES

    def signed_in(self, role="operator"):
        client = self.app.test_client()
        assert client.get(f"/?token={TOKENS[role]}").status_code == 303
        return client

    def page(self, path, role="operator", status=200):
        response = self.signed_in(role).get(path)
        assert response.status_code == status, response.text
        return response.text

    def submit(self, path, fields=(), status=303):
        """Open a form, and send it back with its first button. Returns the page that follows."""
        client = self.signed_in()
        response = client.post(path, data=hidden_fields(client.get(path).text) | dict(fields))
        assert response.status_code == status, response.text
        return (client.get(response.location) if status == 303 else response).text

    def call(self, path, body=None, role="operator", status=200):
        """A POST if there is a body."""
        response = self.app.test_client().open(
            f"/api/v1{path}", method="GET" if body is None else "POST", json=body, headers=bearer(role)
        )
        assert response.status_code == status, response.text
        return response.json

    def health_issues(self):
        return [(each["state"], each["subject"]) for each in self.call("/status")["attention"]]

    def reaches(self, run, state):
        return eventually(lambda: (found := self.call(f"/runs/{run}"))["state"] == state and found)

    def stop_runs(self):
        """Their processes are made to outlive whoever started them."""
        if (self.project.root / ".chainflow/background.log").exists():
            for run in self.call("/runs"):
                if run["state"] == "RUNNING":
                    self.project.cli("stop", run["run"])


def bearer(role):
    return {"Authorization": f"Bearer {TOKENS[role]}"}


def hidden_fields(page):
    return dict(re.findall(r'name="(csrf|confirm|form_key)" value="([^"]*)"', page))


def buttons(text):
    found = re.findall(r'<a class="button[^"]*" href="([^"]*)"[^>]*>([^<]*)', text)
    return {label: html.unescape(url) for url, label in found}


def words(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())

import pytest
from jinja2 import FileSystemBytecodeCache

from tests.web.serving import Visits
from tests.web.site import Site


@pytest.fixture(scope="session")
def compiled_templates(tmp_path_factory):
    return FileSystemBytecodeCache(tmp_path_factory.mktemp("templates"))


@pytest.fixture
def site(project, compiled_templates):
    site = Site(project)
    site.app.jinja_env.bytecode_cache = compiled_templates
    yield site
    site.stop_runs()


@pytest.fixture
def visit(browser, project, site, compiled_templates):
    with Visits(browser, project, compiled_templates) as visit:
        yield visit

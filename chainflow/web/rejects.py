"""Read which rejects a request asks for, and send them as a file, alike for the pages and the API."""

from flask import Response

from chainflow.api.runs import rejects
from chainflow.api.runs.lookup import find_run_id
from chainflow.api.runs.rejects import REJECTS_PER_PAGE, RejectPage
from chainflow.web.access import api_context
from chainflow.web.http_errors import or_not_found
from chainflow.web.lists import list_query

FILES = "<any(rejects.csv, export.csv, export.jsonl):file>"


def read_page(run: str) -> RejectPage:
    query = list_query()
    page, limit = query.paging(REJECTS_PER_PAGE)
    return rejects.page_rejects(
        api_context(), _number(run), query.name("step"), page, limit or REJECTS_PER_PAGE
    )


def send_file(run: str, file: str) -> Response:
    asked, (kind, dot, extension) = (
        (api_context(), _number(run), list_query().name("step")),
        file.partition("."),
    )
    found = (
        rejects.download_export(*asked, dot + extension)
        if kind == "export"
        else rejects.download_table(*asked)
    )
    # No charset is named, since an export has the encoding of the step's input.
    content_type = "text/csv" if extension == "csv" else "application/jsonl"
    headers = {"Content-Disposition": f"attachment; filename={found.name}"}
    return Response(found.pieces, content_type=content_type, headers=headers)


def _number(run: str) -> str:
    with or_not_found():
        return str(find_run_id(api_context(), run))

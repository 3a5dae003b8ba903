"""An `approve` step waits until enough people of a group have approved a text and some files."""

from typing import Annotated

from pydantic import AfterValidator, Field

from chainflow import templates
from chainflow.definitions.fields import Name, OneOrMany, Template
from chainflow.definitions.model import Model
from chainflow.kinds.base import Access, StepKind
from chainflow.protocols.approvals import people_of
from chainflow.protocols.file_urls import is_url
from chainflow.protocols.states import CANNOT_EXECUTE, REJECTED

MOST_FILES = 100


def _check_path(path: str) -> str:
    if is_url(path):
        raise ValueError(
            "a file on a server could change unseen, so it cannot be approved. Fetch it with an earlier step,"
            " and name the copy."
        )
    if not path.strip() or any(char in templates.without_tags(path) for char in "*?"):
        raise ValueError(
            f"'{path}' is not the name of one file, and a pattern could match others later. Name each file,"
            " or pack them into one."
        )
    return path


class Approve(Model):
    by: Name = Field(description="The group whose members may decide.")
    count: int = Field(1, ge=1, le=100, description="How many different people must approve.")
    show: Template = Field("", description="The text that they approve.")
    files: Annotated[tuple[Annotated[Template, AfterValidator(_check_path)], ...], OneOrMany] = Field(
        (), max_length=MOST_FILES, description="The files that they approve, from the workspace."
    )

    def __str__(self) -> str:
        return f"approval by {people_of(self.by, self.count)}"


class ApproveKind(StepKind[Approve]):
    schema = Approve
    description = "Wait for named people to approve."
    handler = "approval"
    refuses = {
        "skip": "Only people can pass an approval. Remove it.",
        "once": "A restart may have to ask again. Mark the step that follows it.",
        "rehearse": "A rehearsal passes an approval by itself. Remove it.",
    }

    def failure_codes(self) -> tuple[int, ...]:
        may_be_unreadable = self.value.files or templates.is_template(self.value.show)
        return (REJECTED, CANNOT_EXECUTE) if may_be_unreadable else (REJECTED,)

    def access(self) -> Access:
        return Access()

"""Keeps one comment with the latest results on a pull request."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from kernelgate.compare.saved import read_json
from kernelgate.errors import InputError
from kernelgate.github.api import Api, ForbiddenError, with_retries
from kernelgate.github.posts import Post, body_of, last_run
from kernelgate.github.results import ResultFile
from kernelgate.value import Value

# Do not change this: it identifies the comments that earlier versions wrote.
_MARKER = "<!-- kernelgate: results -->"


class Head(Value):
    sha: Annotated[str, Field(pattern="^[0-9a-f]+$")]


class PullRequest(Value):
    number: int
    head: Head


class Event(Value):
    pull_request: PullRequest


class Comment(Post):
    id: int


def comment(result_files: Sequence[ResultFile]) -> str:
    """Writes or updates the comment, and returns a line that says which."""
    api, tested = Api.of_job("pull-requests"), _pull_request_of_job()
    body = body_of(_MARKER, f"{last_run()} checked {tested.head.sha}.", result_files)
    try:
        return with_retries(lambda: _update_comment(api, tested, body))
    except ForbiddenError as error:
        return f"not posted. {error} A fork's pull request gets no such token."


def _update_comment(api: Api, tested: PullRequest, body: str) -> str:
    number = tested.number
    if api.request("GET", f"pulls/{number}", PullRequest).head != tested.head:
        return f"not posted, since #{number} has a newer commit"
    comments = api.listed(f"issues/{number}/comments", list[Comment])
    if ours := next((one for one in comments if one.is_ours(_MARKER)), None):
        api.request("PATCH", f"issues/comments/{ours.id}", Comment, body=body)
        return f"updated the comment on #{number}"
    api.request("POST", f"issues/{number}/comments", Comment, body=body)
    return f"commented on #{number}"


def _pull_request_of_job() -> PullRequest:
    if not (name := os.environ.get("GITHUB_EVENT_PATH")):
        raise InputError("set GITHUB_EVENT_PATH to the file of a pull request's event")
    try:
        return Event.model_validate(read_json(Path(name))).pull_request
    except ValidationError:
        cause = "it is not the event of a pull request. Run this step only `on: pull_request`"
        raise InputError.at(Path(name), None, cause) from None

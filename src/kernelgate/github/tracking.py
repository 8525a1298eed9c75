"""Keeps one GitHub issue open for as long as the nightly run fails."""

import os
import re
from collections.abc import Sequence

from kernelgate.github.api import Api, with_retries
from kernelgate.github.posts import Post, body_of, last_run
from kernelgate.github.results import ResultFile

# Do not change these: they identify the issues that earlier versions opened.
_MARKER, _LABEL = "<!-- kernelgate: tracking issue -->", "kernelgate"
_TITLE = "The nightly run of the kernels is red"


class Issue(Post):
    number: int
    state: str
    pull_request: object = None  # pull requests are listed as issues too

    @property
    def run_id(self) -> int:
        found = re.match(rf"{_MARKER}\s+<!-- run (\d{{1,30}}) -->", self.body or "")
        return int(found[1]) if found else 0


def track(result_files: Sequence[ResultFile]) -> str:
    """Opens, updates or closes the tracking issue, and returns a line that says which."""
    api, green = Api.of_job("issues"), all(one.is_green for one in result_files)
    marker = f"{_MARKER}\n<!-- run {_run_id()} -->"
    body = body_of(marker, f"{last_run()} is {'green' if green else 'red'}.", result_files)
    return with_retries(lambda: _update_issue(api, green, body))


def _update_issue(api: Api, green: bool, body: str) -> str:
    def edit(issue: Issue, **fields: str) -> None:
        api.request("PATCH", f"issues/{issue.number}", Issue, **fields)

    ours = sorted(_tracking_issues(api), key=lambda issue: (issue.state != "open", issue.number))
    # GitHub can run an old night again, at its old commit. That says nothing about today's.
    if newer := [issue for issue in ours if 0 < _run_id() < issue.run_id]:
        return f"left #{newer[0].number} alone, since a later night has updated it"
    if green and not (ours and ours[0].state == "open"):
        return "green, and no issue is open"
    if not ours:
        opened = api.request("POST", "issues", Issue, title=_TITLE, body=body, labels=[_LABEL])
        return f"red, opened #{opened.number}"
    issue, *others = ours
    for duplicate in filter(lambda other: other.state == "open", others):  # from two runs at once
        moved = f"{_MARKER}\n\nContinued in #{issue.number}."
        edit(duplicate, body=moved, state="closed", state_reason="not_planned")
    if green:
        edit(issue, body=body, state="closed", state_reason="completed")
        return f"green, closed #{issue.number}"
    edit(issue, body=body, state="open")
    return f"red, {'updated' if issue.state == 'open' else 'reopened'} #{issue.number}"


def _tracking_issues(api: Api) -> list[Issue]:
    """The label may be missing, so all open issues are searched too."""
    listed = [
        *api.listed("issues", list[Issue], state="all", labels=_LABEL),
        *api.listed("issues", list[Issue], state="open"),
    ]
    distinct = {issue.number: issue for issue in listed}.values()
    return [issue for issue in distinct if issue.pull_request is None and issue.is_ours(_MARKER)]


def _run_id() -> int:
    """GitHub numbers its runs in order, and a run keeps its number when it is run again."""
    text = os.environ.get("GITHUB_RUN_ID", "")
    return int(text) if text.isdecimal() else 0

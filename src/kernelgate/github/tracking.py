"""Keeps one GitHub issue open for as long as the nightly run fails."""

import os
import time
from collections.abc import Sequence
from urllib.parse import quote

from kernelgate.github.api import Issue, Issues, TransientError
from kernelgate.github.results import ResultFile, summarise

# Do not change these: they identify the issues that earlier versions opened.
_MARKER, _LABEL = "<!-- kernelgate: tracking issue -->", "kernelgate"
_TITLE = "The nightly run of the kernels is red"
_BODY_BYTES = 60_000  # GitHub refuses more than 65,536 characters
_PAUSES_S = (2, 10)
_TRUSTED_AUTHORS = ("OWNER", "MEMBER", "COLLABORATOR")


def track(issues: Issues, result_files: Sequence[ResultFile]) -> str:
    """Opens, updates or closes the tracking issue, and returns a line that says which.

    Each retry lists the issues again, because a failed request may still have opened one.
    """
    green = all(result_file.is_green for result_file in result_files)
    head = (
        f"{_MARKER}\n\n{_this_run()} is {'green' if green else 'red'}. Each run replaces this text."
    )
    body = f"{head}\n\n{summarise(result_files, _BODY_BYTES)}"
    for pause_s in _PAUSES_S:
        try:
            return _update_issue(issues, green, body)
        except TransientError:
            time.sleep(pause_s)
    return _update_issue(issues, green, body)


def _update_issue(issues: Issues, green: bool, body: str) -> str:
    ours = sorted(_tracking_issues(issues), key=lambda issue: (issue.state != "open", issue.number))
    if green and not (ours and ours[0].state == "open"):
        return "green, and no issue is open"
    if not ours:
        return f"red, opened #{issues.create(title=_TITLE, body=body, labels=[_LABEL]).number}"
    issue, *others = ours
    for duplicate in filter(lambda other: other.state == "open", others):  # from two runs at once
        moved = f"{_MARKER}\n\nContinued in #{issue.number}."
        issues.edit(duplicate, body=moved, state="closed", state_reason="not_planned")
    if green:
        issues.edit(issue, body=body, state="closed", state_reason="completed")
        return f"green, closed #{issue.number}"
    issues.edit(issue, body=body, state="open")
    return f"red, {'updated' if issue.state == 'open' else 'reopened'} #{issue.number}"


def _tracking_issues(issues: Issues) -> list[Issue]:
    """Returns the issues that begin with the marker and were opened by a bot or a maintainer.

    The label may be missing, so all open issues are searched too. The author is checked because
    anyone can copy the marker.
    """
    listed = [*issues.matching(state="all", labels=_LABEL), *issues.matching(state="open")]
    return [
        issue
        for issue in {issue.number: issue for issue in listed}.values()
        if (issue.body or "").startswith(_MARKER)
        and (
            issue.author_association in _TRUSTED_AUTHORS
            or (issue.user and issue.user.type == "Bot")
        )
    ]


def _this_run() -> str:
    server, repository, run = (
        os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")
    )
    url = quote(f"{server}/{repository}/actions/runs/{run}", safe=":/")
    return f"[The last run]({url})" if server and run else "The last run"

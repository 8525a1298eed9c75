"""What the tracking issue and the comment on a pull request have in common."""

import os
from collections.abc import Sequence
from urllib.parse import quote

from kernelgate.github.results import ResultFile, summarise
from kernelgate.value import Value

_BODY_BYTES = 60_000  # GitHub refuses more than 65,536 characters
_TRUSTED_AUTHORS = ("OWNER", "MEMBER", "COLLABORATOR")


class Author(Value):
    type: str


class Post(Value):
    """An issue or a comment."""

    body: str | None = None
    user: Author | None = None
    author_association: str | None = None

    def is_ours(self, marker: str) -> bool:
        """Anyone can copy the marker, so the author must be a bot or a maintainer."""
        by_bot = self.user is not None and self.user.type == "Bot"
        trusted = by_bot or self.author_association in _TRUSTED_AUTHORS
        return trusted and (self.body or "").startswith(marker)


def body_of(marker: str, headline: str, result_files: Sequence[ResultFile]) -> str:
    summary = summarise(result_files, _BODY_BYTES)
    return f"{marker}\n\n{headline} Each run replaces this text.\n\n{summary}"


def last_run() -> str:
    server, repository, run = (
        os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")
    )
    url = quote(f"{server}/{repository}/actions/runs/{run}", safe=":/")
    return f"[The last run]({url})" if server and run else "The last run"

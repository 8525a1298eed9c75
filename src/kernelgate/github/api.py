"""A small client for the issues of the job's repository, through GitHub's REST API."""

import json
import os
import re
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import count
from typing import TypeVar
from urllib.parse import urlencode

from pydantic import TypeAdapter, ValidationError

from kernelgate.errors import InputError, MachineError
from kernelgate.value import Value

T = TypeVar("T")

_PAGE, _TIMEOUT_S = 100, 30
_VARIABLES = {
    "GITHUB_API_URL": (r"https?://[!-~]+", "an http or https address"),
    "GITHUB_REPOSITORY": (r"[\w.-]+/[\w.-]+", "OWNER/NAME"),
    "GITHUB_TOKEN": (r"[!-~]+", "a token with `issues: write`"),
}
_ADVICE = {
    401: " GITHUB_TOKEN is not valid.",
    403: " The job needs `issues: write`.",
    404: " The job needs `issues: write`, and GITHUB_REPOSITORY must exist.",
    410: " Turn on the repository's issues.",
}


class TransientError(MachineError):
    """A failure that is worth retrying. The failed request may still have taken effect."""


class Author(Value):
    type: str


class Issue(Value):
    number: int
    state: str
    body: str | None = None
    user: Author | None = None
    author_association: str | None = None
    pull_request: object = None  # pull requests are listed as issues too


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, because urllib would forward the token and turn a POST into a GET."""

    def redirect_request(self, *_: object) -> None:
        return None


@dataclass(frozen=True)
class Issues:
    url: str
    token: str = field(repr=False)

    @classmethod
    def of_job(cls) -> "Issues":
        values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
        for name, (pattern, what) in _VARIABLES.items():
            if not re.fullmatch(pattern, values[name], re.ASCII):
                raise InputError(f"set {name} to {what}")
        server, repository, token = values.values()
        return cls(f"{server.rstrip('/')}/repos/{repository}/issues", token)

    def matching(self, **query: str) -> Iterator[Issue]:
        for page in count(1):
            asked = urlencode({**query, "per_page": _PAGE, "page": page})
            found = self._request("GET", f"?{asked}", None, list[Issue])
            yield from (issue for issue in found if issue.pull_request is None)
            if len(found) < _PAGE:
                return

    def create(self, **fields: object) -> Issue:
        return self._request("POST", "", fields, Issue)

    def edit(self, issue: Issue, **fields: object) -> Issue:
        return self._request("PATCH", f"/{issue.number}", fields, Issue)

    def _request(
        self, method: str, tail: str, fields: Mapping[str, object] | None, reply: type[T]
    ) -> T:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "User-Agent": "kernelgate",
        }
        data, what = json.dumps(fields).encode() if fields else None, f"{method} {self.url}{tail}"
        try:
            request = urllib.request.Request(self.url + tail, data, headers, method=method)
            with urllib.request.build_opener(_NoRedirects).open(request, None, _TIMEOUT_S) as got:
                return TypeAdapter(reply).validate_json(got.read())
        except urllib.error.HTTPError as error:
            with error:
                text = f"{what}: {error.code} {_message_of(error)}.{_ADVICE.get(error.code, '')}"
            transient = error.code >= 500 or error.code == 429
            raise (TransientError if transient else MachineError)(text) from None
        except (OSError, HTTPException) as error:
            raise TransientError(f"{what}: no answer: {getattr(error, 'reason', error)}") from None
        except ValidationError:
            raise MachineError(f"{what}: the reply is not from GitHub's API") from None
        except ValueError as error:
            raise InputError(f"GITHUB_API_URL is not a valid URL: {error}") from None


def _message_of(error: urllib.error.HTTPError) -> str:
    with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
        return " ".join(str(json.load(error)["message"]).split())[:200].rstrip(".")
    return error.reason

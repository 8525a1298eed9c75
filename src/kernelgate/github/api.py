"""A small client for GitHub's REST API, on the job's repository."""

import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import TypeAdapter, ValidationError

from kernelgate.errors import InputError, MachineError

T = TypeVar("T")

_PAGE, _TIMEOUT_S = 100, 30
_PAUSES_S = (2, 10)
_RATE_LIMIT_S = 60  # GitHub asks for this wait if it names no other
_LONGEST_WAIT_S = 300
_VARIABLES = {
    "GITHUB_API_URL": (r"https?://[!-~]+", "an http or https address"),
    "GITHUB_REPOSITORY": (r"[\w.-]+/[\w.-]+", "OWNER/NAME"),
    "GITHUB_TOKEN": (r"[!-~]+", "a token with `{permission}: write`"),
}
_ADVICE = {
    401: " GITHUB_TOKEN is not valid.",
    403: " The job needs `{permission}: write`.",
    404: " The job needs `{permission}: write`, and GITHUB_REPOSITORY must exist.",
    410: " Turn on the repository's issues.",
}


class TransientError(MachineError):
    """A failure that is worth retrying after `wait_s`. The request may still have taken effect."""

    wait_s = 0.0


class ForbiddenError(MachineError):
    """The token may not do this."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, because urllib would forward the token and turn a POST into a GET."""

    def redirect_request(self, *_: object) -> None:
        return None


@dataclass(frozen=True)
class Api:
    url: str
    token: str = field(repr=False)
    permission: str  # the one that the caller needs, for error messages

    @classmethod
    def of_job(cls, permission: str) -> "Api":
        values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
        for name, (pattern, what) in _VARIABLES.items():
            if not re.fullmatch(pattern, values[name], re.ASCII):
                raise InputError(f"set {name} to {what.format(permission=permission)}")
        server, repository, token = values.values()
        return cls(f"{server.rstrip('/')}/repos/{repository}", token, permission)

    def listed(self, path: str, reply: type[list[T]], **query: str) -> Iterator[T]:
        for page in count(1):
            asked = urlencode({**query, "per_page": _PAGE, "page": page})
            yield from (found := self.request("GET", f"{path}?{asked}", reply))
            if len(found) < _PAGE:
                return

    def request(self, method: str, path: str, reply: type[T], **fields: object) -> T:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "User-Agent": "kernelgate",
        }
        url, data = f"{self.url}/{path}", json.dumps(fields).encode() if fields else None
        what = f"{method} {url}"
        try:
            request = urllib.request.Request(url, data, headers, method=method)
            with urllib.request.build_opener(_NoRedirects).open(request, None, _TIMEOUT_S) as got:
                return TypeAdapter(reply).validate_json(got.read())
        except urllib.error.HTTPError as error:
            with error:
                raise self._refusal(what, error) from None
        except (OSError, HTTPException) as error:
            raise TransientError(f"{what}: no answer: {getattr(error, 'reason', error)}") from None
        except ValidationError:
            raise MachineError(f"{what}: the reply is not from GitHub's API") from None
        except ValueError as error:
            raise InputError(f"GITHUB_API_URL is not a valid URL: {error}") from None

    def _refusal(self, what: str, error: urllib.error.HTTPError) -> MachineError:
        message = _message_of(error)
        text = f"{what}: {error.code} {message}."
        if error.code in (403, 429):
            wait_s = _wait_s({name.lower(): value for name, value in error.headers.items()})
            if wait_s is None and (error.code == 429 or "rate limit" in message.lower()):
                wait_s = _RATE_LIMIT_S
            if wait_s is not None:
                limited = TransientError(f"{text} This rate limit ends in {wait_s:.0f} s.")
                limited.wait_s = wait_s
                return limited
        kind = ForbiddenError if error.code == 403 else MachineError
        advice = _ADVICE.get(error.code, "").format(permission=self.permission)
        return (TransientError if error.code >= 500 else kind)(text + advice)


def with_retries(action: Callable[[], T]) -> T:
    """Repeats the whole action, since a request that failed may still have changed something."""
    for pause_s in _PAUSES_S:
        try:
            return action()
        except TransientError as error:
            if error.wait_s > _LONGEST_WAIT_S:
                raise
            time.sleep(max(pause_s, error.wait_s))
    return action()


def _wait_s(headers: Mapping[str, Any]) -> float | None:
    """Returns the wait that a rate limit's headers ask for."""
    with suppress(KeyError, ValueError):
        return max(int(headers["retry-after"]), 0)
    with suppress(KeyError, ValueError):
        if headers["x-ratelimit-remaining"] == "0":
            return max(int(headers["x-ratelimit-reset"]) + 1 - time.time(), 0)
    return None


def _message_of(error: urllib.error.HTTPError) -> str:
    with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
        return " ".join(str(json.load(error)["message"]).split())[:200].rstrip(".")
    return error.reason

"""Finds secrets in environment variables, hides them from subprocesses, and masks them in text."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

PASS_SETTING = "KERNELGATE_PASS_ENV"
MASK = "***"

# Names are matched in capitals, with `_` between their words and at both ends.
_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|ACCESSKEY|PRIVATEKEY)S?\d*_"
    r"|_(?:AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|JWT|PAT|WEBHOOK)_"
    r"|_(?:API|ACCESS|PRIVATE|SSH|SIGNING|DEPLOY|LICENSE)_KEY_"
    r"|(?:_KEYS?|_PASS|SSHPASS|._PWD|._PW|_DSN)_?(?:\d+_|ID_|B64_|BASE64_)?$"
)
# Names that may be ordinary settings, such as `KEY_LAYOUT`. Secret only if the value looks random.
_DOUBTFUL_NAME = re.compile(r"^(?!_GIT_CONFIG_).*(?:KEY|_PASS(?!_ENV)|SECRET|TOKEN(?!I[SZ]))")
_RANDOM_VALUE = re.compile(r"(?![/.~])(?=.*\d.*[A-Za-z].*\d)\S*?[A-Za-z\d]{12}\S*")
_SETTING_NAME = re.compile(
    r"^_GIT_CONFIG_KEY_|^_(?:MAX|MIN|NUM)_"
    r"|_(?:COUNT|LIMIT|SIZE|LEN|LENGTH|DIM|D?TYPE|MODE|METHOD|NAME|TIMEOUT|TTL|ENV)_$"
)
_SETTING_VALUE = re.compile(
    r"(?i)|[-+]?\d{1,5}|true|false|yes|no|on|off|none|null|auto|default|(?:en|dis)abled?"
)
_PATH_NAME = re.compile(r"_(?:FILE|PATH|DIR|SOCK)_$")
_TOKEN_PREFIXES = (
    r"gh[pousr]_|github_pat_|glpat-|hf_|sk-|[sr]k_(?:live|test)_|xox[a-z]-|pypi-|npm_|nvapi-"
    r"|dckr_pat_|AIza|ya29\."
)
# In each pattern, group 1 is the secret part of a value.
_SECRET_PARTS = tuple(
    re.compile(pattern)
    for pattern in (
        r"://[^/\s:@]*(:(?!\$)[^/\s]+@)",
        r"://(\w{20,})@",
        r"(?i)(?<![a-z])(?:password|passwd|token|secret|api[-_]?key|accountkey|sig|signature)"
        r"""["']?(?:=|": *)["']?([^\s&;,"']{8,})""",
        r"(?i)\b(?:bearer|authorization: *\w+) +([\w.~+/=-]{12,})",
        rf"(?<![\w/.-])((?:{_TOKEN_PREFIXES})(?=[\w-]*[A-Z\d])[\w-]*?[^\W_]{{12}}[\w.-]*)",
        r"\b(A[KS]IA[A-Z\d]{16})\b",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(?s)PRIVATE KEY[A-Z ]*-----(.+?)(?:-----|$)",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(\S+)",
    )
)
_PIECE = 8  # the shortest part of a secret that is masked, as in a truncated message
_ORDINARY_PIECE = re.compile(r"[\W_]*(?:[A-Z]?[a-z]{0,11}|0*)[\W_]*")
_ORDINARY_SHORT = re.compile(r".{0,5}|[A-Za-z]*|[\d.]*|(?:float|u?int)\d+")


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns `environment` without secrets, for a process that runs or compiles user code."""
    passed = re.split(r"[,\s]+", environment.get(PASS_SETTING, ""))
    kept = {n: v for n, v in environment.items() if n in passed or not _secrets_in(n, v)}
    # git fails if GIT_CONFIG_COUNT counts a variable that has been removed.
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in environment.keys() - kept.keys()):
        kept.pop("GIT_CONFIG_COUNT", None)
    return kept


def hint_on_withheld(failure: str, urls: bool) -> str:
    """Returns a hint that lists the removed variables which `failure` mentions, or "".

    With `urls`, it also lists the removed variables that contain a URL.
    """
    withheld = sorted(os.environ.keys() - without_secrets(os.environ).keys())
    words = set(re.findall(r"\w+", failure))
    if names := [one for one in withheld if one in words or (urls and "://" in os.environ[one])]:
        return (
            f"\nWithheld as secret: {', '.join(names)}. To pass one on, name it in {PASS_SETTING}."
        )
    return ""


def redact(text: str) -> str:
    """Masks this process's secrets and long parts of them, even those that are passed on."""
    secrets = _to_mask(tuple(os.environ.items()))
    for secret, _ in secrets:
        text = text.replace(secret, f":{MASK}@" if secret[0] + secret[-1] == ":@" else MASK)
    for secret, pieces in secrets:
        if any(piece in text for piece in pieces):
            text = "".join(_without_parts(text, secret, pieces))
    return text


@lru_cache(maxsize=4096)
def _secrets_in(name: str, value: str) -> tuple[str, ...]:
    parts = [part for pattern in _SECRET_PARTS for part in pattern.findall(value)]
    parts += [part[1:-1] for part in parts if part[0] + part[-1] == ":@"]  # a URL's password
    words = _words(name)
    is_setting = _SETTING_NAME.search(words) or _SETTING_VALUE.fullmatch(value.strip())
    is_random = _DOUBTFUL_NAME.search(words) and _RANDOM_VALUE.fullmatch(value[:200].strip())
    if not is_random and (is_setting or not _SECRET_NAME.search(words)):
        return tuple(parts)
    # The rest of a URL, such as its host, is ordinary text.
    return tuple(parts) if parts and "://" in value else (value.strip(), *parts)


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", f"_{re.sub(r'(?<=[a-z])(?=[A-Z])', '_', name)}_").upper()


@lru_cache(maxsize=1)
def _to_mask(variables: tuple[tuple[str, str], ...]) -> list[tuple[str, frozenset[str]]]:
    """Returns each secret with its substrings of length `_PIECE`, the longest secret first.

    The path of a file that holds a secret is not itself masked.
    """
    secrets = {
        secret
        for name, value in variables
        for secret in _secrets_in(name, value)
        if len(secret) >= _PIECE or secret[0] == ":" or not _ORDINARY_SHORT.fullmatch(secret)
        if not (secret[0] == "/" and (_PATH_NAME.search(_words(name)) or os.path.exists(secret)))  # noqa: PTH110
    }
    # Also mask the escaped forms, which appear when a dict is printed as Python or JSON.
    secrets |= {escape(secret)[1:-1] for secret in secrets for escape in (repr, json.dumps)}
    return [
        (secret, frozenset(secret[at : at + _PIECE] for at in range(len(secret) - _PIECE + 1)))
        for secret in sorted(secrets, key=len, reverse=True)
    ]


def _without_parts(text: str, secret: str, pieces: frozenset[str]) -> Iterator[str]:
    """Yields `text` in pieces, with the parts of `secret` masked.

    A part that is one ordinary word is kept: `correct-horse` must not mask `incorrect`.
    """
    done = start = 0
    while start <= len(text) - _PIECE:
        end = start + _PIECE
        if text[start:end] in pieces:
            while end < len(text) and text[start : end + 1] in secret:
                end += 1
            if not _ORDINARY_PIECE.fullmatch(text, start, end):
                yield text[done:start] + MASK
                done = start = end
                continue
        start += 1
    yield text[done:]

"""Finds where this kernelgate was installed from, so that a CI runner can install the same one."""

import json
import re
from contextlib import suppress
from importlib import metadata
from urllib.parse import urlsplit

# Allows no character that is special in YAML, in a shell or in a workflow expression.
_PLAIN = re.compile(r"git\+https://[\w.:/~%+@-]+@[0-9a-f]{40,64}", re.ASCII)


def installed_from() -> str | None:
    """Returns a pinned git URL without credentials, if the installer recorded one (PEP 610).

    An SSH URL is of no use, because neither a hosted runner nor the image's build has a key.
    """
    with suppress(metadata.PackageNotFoundError, ValueError, KeyError, TypeError):
        record = json.loads(metadata.distribution("kernelgate").read_text("direct_url.json") or "")
        url, vcs = urlsplit(record["url"]), record["vcs_info"]
        host = url.netloc.rpartition("@")[2]
        source = f"{vcs['vcs']}+{url.scheme}://{host}{url.path}@{vcs['commit_id']}"
        if _PLAIN.fullmatch(source) and "subdirectory" not in record:
            return source
    return None

"""The part of GitHub's API that lists, opens and edits issues and comments, served on loopback."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

REPOSITORY = "/api/v3/repos/team/kernels"
ISSUES = f"{REPOSITORY}/issues"


def token(*writable):
    """Returns a token that can read, and write what these permissions allow."""
    return ".".join(["test-token", *writable])


TOKEN = token("issues", "pull-requests")


class GitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issues, self.requests, self.keeps_labels = [], [], True
        self.comments, self.heads = [], {}  # each pull request's last commit, by its number
        # By HTTP method: what to return after the request took effect. Each is a status, or a
        # status with its message and headers.
        self.faults = {}
        self.environment = {
            "GITHUB_API_URL": f"http://127.0.0.1:{self.server_port}/api/v3",
            "GITHUB_REPOSITORY": "team/kernels",
            "GITHUB_TOKEN": TOKEN,
            "no_proxy": "127.0.0.1",
        }

    def add(self, **fields):
        usual = {"number": len(self.issues) + 1, "state": "open", "body": None, "labels": []}
        self.issues.append(usual | {"user": {"type": "Bot"}, "author_association": "NONE"} | fields)
        return self.issues[-1]

    def add_comment(self, number, **fields):
        usual = {"id": len(self.comments) + 1, "on": number, "user": {"type": "Bot"}}
        self.comments.append(usual | fields)
        return self.comments[-1]

    def answer(self, method, path, query, fields, writable):
        if (
            method != "GET"
            and ("pull-requests" if "/comments" in path else "issues") not in writable
        ):
            return 403, {"message": "Resource not accessible by integration"}
        if len(fields.get("body", "")) > 65536:
            return 422, {"message": "Validation Failed"}
        if found := re.fullmatch(rf"{REPOSITORY}/pulls/(\d+)", path):
            return 200, {"number": int(found[1]), "head": {"sha": self.heads[int(found[1])]}}
        if found := re.fullmatch(rf"{ISSUES}/comments/(\d+)", path):
            (comment := self.comments[int(found[1]) - 1]).update(fields)
            return 200, comment
        if found := re.fullmatch(rf"{ISSUES}/(\d+)/comments", path):
            if method == "POST":
                return 201, self.add_comment(int(found[1]), **fields)
            return _page([one for one in self.comments if one["on"] == int(found[1])], query)
        if (method, path) == ("POST", ISSUES):
            return 201, self.add(**fields | ({} if self.keeps_labels else {"labels": []}))
        if method == "PATCH":
            issue = self.issues[int(path.removeprefix(f"{ISSUES}/")) - 1]
            issue.update(fields)
            return 200, issue
        if path != ISSUES:
            return 404, {"message": "Not Found"}
        found = [
            issue
            for issue in reversed(self.issues)
            if query.get("state", "open") in ("all", issue["state"])
            and query.get("labels") in (None, *issue["labels"])
        ]
        return _page(found, query)


def _page(found, query):
    size = min(int(query.get("per_page", 30)), 100)
    return 200, found[(int(query.get("page", 1)) - 1) * size :][:size]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        server.requests.append((self.command, url.path))
        status, reply, headers = 401, {"message": "Bad credentials"}, {}
        name, *writable = self.headers["Authorization"].split(".")
        if name == f"Bearer {token()}":
            query = dict(parse_qsl(url.query))
            status, reply = server.answer(self.command, url.path, query, fields, writable)
        if faults := server.faults.get(self.command):
            fault = faults.pop(0)
            status, message, headers = (fault, "A fault", {}) if isinstance(fault, int) else fault
            reply = {"message": message}
        self.send_response(status)
        for header in {"Location": "/moved", **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

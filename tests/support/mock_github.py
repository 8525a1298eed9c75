"""The part of GitHub's API that lists, opens and edits issues, served on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, ISSUES = "test-token", "/api/v3/repos/team/kernels/issues"


class GitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issues, self.requests, self.keeps_labels = [], [], True
        self.faults = {}  # by HTTP method: statuses to return after the request took effect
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

    def answer(self, method, path, query, fields):
        if len(fields.get("body", "")) > 65536:
            return 422, {"message": "Validation Failed"}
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
        size = min(int(query.get("per_page", 30)), 100)
        return 200, found[(int(query.get("page", 1)) - 1) * size :][:size]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        fields = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        server.requests.append((self.command, url.path))
        status, reply = 401, {"message": "Bad credentials"}
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            status, reply = server.answer(
                self.command, url.path, dict(parse_qsl(url.query)), fields
            )
        if faults := server.faults.get(self.command):
            status, reply = faults.pop(0), {"message": "A fault"}
        self.send_response(status)
        self.send_header("Location", "/moved")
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

"""A real git repository in a test's folder."""

import os
import subprocess

_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "test"),
    **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "test@example.invalid"),
}


class Git:
    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)
        self("init", "--quiet", "--initial-branch=main")

    def __call__(self, *words):
        command, env = ["git", *map(str, words)], os.environ | _ENVIRONMENT
        return subprocess.check_output(command, cwd=self.root, env=env, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).unlink() if text is None else (self.root / name).write_text(text)

    def commit(self, files=None, subject="Change"):
        self.write(files or {})
        self("add", "--all")
        self("commit", "--quiet", "--allow-empty", "--message", subject)
        return self("rev-parse", "HEAD")

"""Runs a GitHub workflow on this machine: its conditions, its `run` steps and the actions we use.

Each job gets a new workspace and only GitHub's variables. Anything else that a workflow asks for
is an error, so that nothing is passed over.
"""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import count
from pathlib import Path

import mock_github
import yaml
from repository import Git

_TOKEN = re.compile(r"'[^']*'|&&|\|\||[=!]=|!|[\w.-]+\(?")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
_STEP_KEYS = {"name", "id", "if", "run", "uses", "with", "env", "timeout-minutes"}


def evaluate(expression, contexts, **functions):
    def look_up(path):
        first, *rest = path.split(".")
        value = contexts[first]
        for key in rest:
            value = value.get(key, "") if isinstance(value, dict) else ""
        return value

    def python(found):
        is_path = re.fullmatch(r"[a-z][\w.-]*", found[0])
        return f"look_up({found[0]!r})" if is_path else _OPERATORS.get(found[0], found[0])

    return eval(_TOKEN.sub(python, expression).strip(), {"look_up": look_up, **functions})


def expand(value, contexts):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda one: str(evaluate(one[1], contexts)), str(value))


def holds(condition, contexts, succeeded, workspace=None):
    expression = re.sub(r"^\$\{\{|\}\}$", "", condition or "success()")
    if not re.search(r"(always|cancelled|success|failure)\(", expression):
        expression = f"success() && ({expression})"
    status = {"always": True, "cancelled": False, "success": succeeded, "failure": not succeeded}
    functions = {name: lambda value=value: value for name, value in status.items()}
    return evaluate(
        expression, contexts, hashFiles=lambda glob: any(workspace.glob(glob)), **functions
    )


@dataclass
class Job:
    workspace: Path
    result: str = "success"
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)


@dataclass
class Run:
    jobs: dict = field(default_factory=dict)  # by name; a matrix job has its value appended
    artifacts: dict = field(default_factory=dict)  # each maps a file's name to its bytes

    @property
    def results(self):
        return {name: job.result for name, job in self.jobs.items()}

    @property
    def log(self):
        return "\n".join(f"===== {name}\n{job.log[-6000:]}" for name, job in self.jobs.items())


class Hub:
    """A repository on GitHub: a bare remote, the API, Pages, and runners with `environment`.

    `edits` are replacements in the text of the workflows, such as `cpu` for `cuda`.
    """

    def __init__(self, folder, project, api, environment, edits):
        self.folder, self.project, self.api = folder, project, api
        self.environment, self.edits = environment, edits
        self.remote, self.variables, self.pages = folder / "remote.git", {}, None
        self._run_ids = count(1)
        project("clone", "--quiet", "--bare", ".", self.remote)

    def push(self, files):
        commit = self.project.commit(files)
        self.project("push", "--quiet", self.remote, "main")
        return commit

    def pull_request(self, workflow, number, files, fork=False):
        """Adds a commit to the pull request, and runs the workflow on its merge with main."""
        git, branch = self.project, f"pull-{number}"
        git("switch", "--quiet", *([] if git("branch", "--list", branch) else ["--create"]), branch)
        self.api.heads[number] = head = git.commit(files)
        git("switch", "--quiet", "--detach", "main")
        git("merge", "--quiet", "--no-ff", "--no-edit", branch)
        git("push", "--quiet", "--force", self.remote, f"HEAD:refs/pull/{number}/merge")
        event = {"pull_request": {"number": number, "head": {"sha": head}}}
        github = {"ref": f"refs/pull/{number}/merge", "base_ref": "main", "fork": fork}
        try:
            return self._run(workflow, "pull_request", event, github)
        finally:
            git("switch", "--quiet", "main")

    def night(self, workflow, lost=()):
        """The runners of the jobs in `lost` go away before their first step."""
        return self._run(workflow, "schedule", {}, {"ref": "refs/heads/main"}, lost)

    def _run(self, name, trigger, event, github, lost=()):
        text = (self.project.root / ".github/workflows" / name).read_text()
        for old, new in self.edits.items():
            text = text.replace(old, new)
        workflow, run, needs = yaml.safe_load(text), Run(), {}
        assert trigger in workflow[True]  # YAML reads `on` as true
        github |= {"event_name": trigger, "event": event, "run_id": next(self._run_ids)}
        github |= {"run_attempt": 1, "ref_name": github["ref"].split("/", 2)[2]}
        for id, job in workflow["jobs"].items():
            wanted = {job["needs"]: needs[job["needs"]]} if "needs" in job else {}
            contexts = {"github": github, "needs": wanted, "vars": self.variables}
            if not holds(job.get("if"), contexts, all(map(_succeeded, wanted.values()))):
                needs[id] = {"result": "skipped"}
                continue
            ((key, values),) = job.get("strategy", {}).get("matrix", {"": [""]}).items()
            for value in values:
                folder = self.folder / f"run-{github['run_id']}" / f"{id}{value}"
                done = run.jobs[folder.name] = Job(folder / "workspace")
                matrix = {"matrix": {key: value}, "strategy": {"job-total": len(values)}}
                if folder.name in lost:
                    done.result = "failure"
                else:
                    self._run_job(workflow, job, contexts | matrix, done, run)
                if id not in needs or _succeeded(needs[id]):
                    needs[id] = vars(done)
        return run

    def _run_job(self, workflow, job, contexts, done, run):
        github, temp = contexts["github"], done.workspace.with_name("temp")
        for folder in (done.workspace, temp):
            folder.mkdir(parents=True)
        granted = job.get("permissions", workflow["permissions"])
        writable = [] if github.get("fork") else [k for k, v in granted.items() if v == "write"]
        steps = {}
        contexts |= {"steps": steps, "github": github | {"token": mock_github.token(*writable)}}
        (temp / "event.json").write_text(json.dumps(github["event"]))
        usual = self.environment | {
            **{name: value for name, value in self.api.environment.items() if "TOKEN" not in name},
            **{
                f"GITHUB_{key.upper()}": str(github.get(key, ""))
                for key in ("ref", "base_ref", "run_id", "run_attempt", "event_name")
            },
            **dict.fromkeys(["CI", "GITHUB_ACTIONS"], "true"),
            "GITHUB_SERVER_URL": "https://hub.invalid",
            "GITHUB_WORKSPACE": str(done.workspace),
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "RUNNER_TEMP": str(temp),
        }
        for step in job["steps"]:
            assert step.keys() <= _STEP_KEYS
            outcome = "skipped"
            if holds(step.get("if"), contexts, done.result == "success", done.workspace):
                if "run" in step:
                    given = workflow.get("env", {}) | job.get("env", {}) | step.get("env", {})
                    given = {name: expand(value, contexts) for name, value in given.items()}
                    passed = _shell(expand(step["run"], contexts), usual, given, done)
                else:
                    given = {k: expand(v, contexts) for k, v in step.get("with", {}).items()}
                    action = step["uses"].partition("@")[0].partition("/")[2].replace("-", "_")
                    scene = {"github": github, "run": run, "writable": writable}
                    passed = (
                        getattr(self, f"_{action}")(given, done.workspace, **scene) is not False
                    )
                outcome = "success" if passed else "failure"
                done.result = done.result if passed else "failure"
            steps[step.get("id")] = {"outcome": outcome}
        done.outputs = {key: expand(one, contexts) for key, one in job.get("outputs", {}).items()}

    def _checkout(self, given, workspace, github, writable, **_):
        git = Git(workspace)
        git("remote", "add", "origin", self.remote.as_uri())
        everything = "+refs/heads/*:refs/remotes/origin/*"
        more = everything if given.get("fetch-depth") == "0" else "--depth=1"
        git("fetch", "--quiet", "origin", more, f"+{github['ref']}:refs/remotes/run")
        git("switch", "--quiet", "--detach", "refs/remotes/run")
        if given.get("persist-credentials") == "False":  # as in a private repository
            git("remote", "set-url", "origin", workspace / "no credentials")
        elif "contents" not in writable:
            git("remote", "set-url", "--push", "origin", workspace / "read only")

    def _upload_artifact(self, given, workspace, run, **_):
        top, *left_out = given["path"].split()
        files = {
            str(path.relative_to(workspace / top)): path.read_bytes()
            for path in (workspace / top).rglob("*")
            if path.is_file()
            and not any(part.startswith(".") for part in path.relative_to(workspace).parts)
            and not any(fnmatch(f"!{path.relative_to(workspace)}", one) for one in left_out)
        }
        if files:
            run.artifacts[given["name"]] = files

    def _upload_pages_artifact(self, given, workspace, run, **_):
        self._upload_artifact(given, workspace, run)
        return given["name"] in run.artifacts

    def _download_artifact(self, given, workspace, run, **_):
        assert given["merge-multiple"] == "True"
        for name, files in run.artifacts.items():
            if any(fnmatch(name, one) for one in given["pattern"].strip("{}").split(",")):
                _write(workspace / given["path"], files)

    def _deploy_pages(self, given, _, run, writable, **__):
        assert {"pages", "id-token"} <= {*writable}
        shutil.rmtree(folder := self.folder / "pages", ignore_errors=True)
        _write(folder, run.artifacts[given["artifact_name"]])
        self.pages = folder

    def _setup_micromamba(self, *_, **__):
        pass


def _shell(script, usual, given, done):
    """Runs a step. What it adds to GITHUB_PATH goes into `usual`, for the later steps."""
    files = {
        f"GITHUB_{name}": Path(usual["RUNNER_TEMP"], name) for name in ("PATH", "STEP_SUMMARY")
    }
    for file in files.values():
        file.write_text("")
    ran = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=done.workspace,
        env=usual | given | files,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    added, summary = (file.read_text() for file in files.values())
    usual["PATH"] = ":".join([*added.splitlines(), usual["PATH"]])
    done.log += f"$ {script}\n{ran.stdout}"
    done.summary += summary
    return ran.returncode == 0


def _succeeded(job):
    return job["result"] == "success"


def _write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

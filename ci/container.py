"""Builds the image and runs a nox session in it: `python3 ci/container.py SESSION [ARGS...]`.

It needs only the standard library. docs/runners.md lists the settings.
"""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def main(words: list[str]) -> int:
    sys.path.insert(0, str(CHECKOUT / "src"))
    from kernelgate.container.launch import launch

    if not words or words[0].startswith("-"):
        print("error: name a session: nox -s container -- SESSION [ARGS...]", file=sys.stderr)
        return 2
    session, *arguments = words
    if arguments[:1] == ["--"]:
        del arguments[0]
    return launch(["ci/nox", "--session", session, "--", *arguments], CHECKOUT, Path("Dockerfile"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

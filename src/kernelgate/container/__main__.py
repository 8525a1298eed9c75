"""`python -m kernelgate.container`: the same as `kernelgate container`, without dependencies."""

import argparse
import sys
from pathlib import Path

from kernelgate.container.launch import launch


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m kernelgate.container",
        usage="%(prog)s [--file DOCKERFILE] [--build-arg NAME=VALUE]... -- COMMAND...",
        description="Build the image, and run COMMAND in it with this folder at /checkout.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--file", type=Path, default="Dockerfile", metavar="DOCKERFILE", help="default: Dockerfile"
    )
    parser.add_argument(
        "--build-arg", action="append", default=[], metavar="NAME=VALUE", help="repeatable"
    )
    split = words.index("--") if "--" in words else len(words)
    given = parser.parse_args(words[:split])
    return launch(words[split + 1 :], Path.cwd(), given.file, given.build_arg)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

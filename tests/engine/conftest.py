"""Fixtures for the tests that need a real Podman. They fail if it is missing, and never skip."""

import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from paths import ROOT
from real_podman import Podman, this_user


@pytest.fixture(scope="session")
def starter_podman():
    """This user's Podman, with the starter's image built as far as PyTorch."""
    podman = Podman(this_user())
    podman.build_base()
    template = (ROOT / "src/kernelgate/starter/templates/Dockerfile").read_text()
    context = podman.folder / "pytorch"
    podman.write(context / "Dockerfile", template.partition("ARG KERNELGATE_SOURCE")[0])
    podman.build("localhost/kernelgate-pytorch", context)
    with podman.removing_new_images():
        yield podman


@pytest.fixture(scope="session")
def engine_environment(starter_podman, tmp_path_factory):
    """The variables to add so that the launcher uses the stand-in base, and asks for no GPU."""
    folder = tmp_path_factory.mktemp("engine")
    mounts = {"KERNELGATE_CACHE": str(folder / "cache"), "KERNELGATE_LOCKS": str(folder / "locks")}
    return starter_podman.variables | mounts


@pytest.fixture(scope="session")
def wheel_url(tmp_path_factory):
    """This working tree as a wheel on localhost. The tests share the layer that installs it."""
    folder = tmp_path_factory.mktemp("wheel")
    building = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(building, cwd=ROOT, check=True)
    (wheel,) = folder.iterdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/{wheel.name}"
        server.shutdown()

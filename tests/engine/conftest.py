"""Fixtures for the tests that need a real Podman. They fail if it is missing, and never skip."""

import pytest
from paths import ROOT
from real_podman import BASE, Podman, this_user


@pytest.fixture(scope="session")
def starter_podman():
    """This user's Podman, with the starter's image built as far as PyTorch."""
    podman = Podman(this_user())
    podman.build_base()
    template = (ROOT / "src/kernelgate/starter/templates/Dockerfile").read_text()
    context = podman.folder / "pytorch"
    podman.write(context / "Dockerfile", template.partition("ARG KERNELGATE_SOURCE")[0])
    # The tag keeps these layers when the tests' own images are removed.
    options = (f"--build-arg=KERNELGATE_BASE_IMAGE={BASE}", "--tag=localhost/kernelgate-pytorch")
    podman.run("podman", "build", *options, context)
    with podman.removing_new_images():
        yield podman


@pytest.fixture(scope="session")
def engine_environment(starter_podman, tmp_path_factory):
    """The variables to add so that the launcher uses the stand-in base, and asks for no GPU."""
    folder = tmp_path_factory.mktemp("engine")
    mounts = {"KERNELGATE_CACHE": str(folder / "cache"), "KERNELGATE_LOCKS": str(folder / "locks")}
    return starter_podman.variables | mounts

import os
import subprocess
import sys
import zipfile

from kernelgate import bundled


def test_the_wheel_has_one_top_level_name_and_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=bundled.ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        tops = {name.split("/")[0] for name in wheel.namelist()}
        wheel.extractall(tmp_path / "site")
    assert {top for top in tops if not top.endswith(".dist-info")} == {"kernelgate"}

    command = [sys.executable, "-m", "kernelgate", "check", "rms_norm_cpu", "--json=-"]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "site/kernelgate/bundled/kernels" in done.stdout

"""The package as users install it, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

from tests.support.processes import ROOT, outcome


def test_a_wheel_holds_all_that_serve_needs(deployment, site, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "picspider", source / "picspider")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-q",
        source,
    ]
    subprocess.run(build, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        packed = set(wheel.namelist())
    files = (path for path in (ROOT / "picspider").rglob("*.*") if "__pycache__" not in path.parts)
    assert {str(path.relative_to(ROOT)) for path in files} <= packed

    gateway = deployment.serve(PYTHONPATH=tmp_path / "installed")
    assert outcome(gateway.download(site.url())) == (1000, None)
    where = [sys.executable, "-c", "import picspider; print(picspider.__file__)"]
    environment = gateway.workers("picture_download")[0].environ()
    assert b"/installed/" in subprocess.check_output(where, cwd=tmp_path, env=environment)

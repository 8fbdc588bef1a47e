"""The package, as built, runs the README's example from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

ROOT = Path(__file__).parent.parent


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, args)], check=True)


def copy_of_project(folder):
    shutil.copytree(ROOT / "tracejit", folder / "tracejit", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def run_example(site, folder):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    script = f"{example}\nprint(smooth.stats().compiled_calls, tracejit.__file__)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    assert done.stdout.decode().splitlines()[-1] == f"1 {site / 'tracejit' / '__init__.py'}"


def test_the_wheel(tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, copy_of_project(tmp_path / "project"))
    (wheel,) = tmp_path.glob("*.whl")
    assert "tracejit/py.typed" in zipfile.ZipFile(wheel).namelist()
    pip("install", "--no-deps", "--no-compile", "--target", tmp_path / "site", wheel)
    run_example(tmp_path / "site", tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_an_install_from_git(tmp_path):
    project = copy_of_project(tmp_path / "project")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy the project"]):
        subprocess.run(["git", *command], cwd=project, check=True, capture_output=True)
    pip(
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path / "site",
        f"git+{project.as_uri()}",
    )
    run_example(tmp_path / "site", tmp_path)

"""Running Python in a fresh process, as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def python(*args, stdin="", check=True, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def write_script(folder, source, name="script.py"):
    """The source starts at line 3, after imports of NumPy and tracejit."""
    path = folder / name
    path.write_text("import numpy as np\nimport tracejit\n" + textwrap.dedent(source).lstrip())
    return path

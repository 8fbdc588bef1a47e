"""Running one program under `python` and under `tracejit run --auto`, and comparing the two."""

import os
import subprocess
import sys
import textwrap

from scripts import ROOT

AUTO = ("-m", "tracejit", "run", "--auto")

#: A module for programs. It makes loops hot early, and notes what a comparison cannot see.
PROBE = """
    import os
    import sys

    NOTES = os.path.join(os.path.dirname(__file__), "notes")

    def is_auto():
        return "tracejit.launch.automatic" in sys.modules

    def note(*words):
        if is_auto():
            with open(NOTES, "a") as file:
                print(*words, file=file)

    def hurry():
        if is_auto():
            from tracejit.runtime.regions import thresholds
            thresholds.COMPILE = 200_000

    def note_compiled(label):
        if is_auto():
            note(label, sys.modules["tracejit"].stats(reset=True).compiled_calls > 0)

    def note_watched(*functions):
        if is_auto():
            from tracejit.frontend.bytecode.hooks import original
            note(*(original(x.__code__) is not x.__code__ for x in functions))
"""


def write(folder, files):
    for name, source in ({"probe.py": PROBE} | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source).lstrip("\n"))


def run(folder, *arguments, stdin="", **environment):
    """The exit status, and both streams as one, so that their order counts too."""
    path = os.pathsep.join([str(ROOT), *filter(None, [environment.pop("PYTHONPATH", "")])])
    inherited = {name: x for name, x in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
        env=inherited | {"PYTHONPATH": path} | environment,
    )
    return done.returncode, done.stdout


def notes(folder):
    return (folder / "notes").read_text().splitlines() if (folder / "notes").exists() else []


def compare(folder, files, *arguments, status=0, **more):
    """Return the output that both runs have given. `files` may be one script's source."""
    write(folder, {"script.py": files} if isinstance(files, str) else files)
    arguments = arguments or ("script.py",)
    expected = run(folder, *arguments, **more)
    assert expected[0] == status, expected[1]
    found = run(folder, *AUTO, *arguments, **more)
    assert found[1] == expected[1], f"{found[1]}\nUnder python:\n{expected[1]}"
    assert found[0] == status
    return found[1]

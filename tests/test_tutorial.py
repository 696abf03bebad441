"""Follows docs/tutorial.md: saves its files, types its commands, and expects the output that it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
REAL_HOME = str(Path.home())  # Read before the tests replace it.
BLOCK = r"(?ms)(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$"


def as_shell_script(steps):
    lines = ["set -e"]
    for file, language, text in steps:
        if language == "python":
            assert file, "The tutorial must say where to save each Python block."
            lines.append(f"cat > {file} <<'END_OF_FILE'\n{text}END_OF_FILE")
        elif language == "sh":
            lines.append(text)
    return "\n".join(lines)


def follow(steps, folder, environment):
    command = ["bash", "-c", as_shell_script(steps)]
    done = subprocess.run(command, cwd=folder, env=environment, input="y\n", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    screen = done.stdout.replace("[y/n] ", "[y/n] y\n")  # A terminal echoes the answer.
    shown = [line for _, language, text in steps if language == "text" for line in text.splitlines()]
    assert shown
    assert [line for line in shown if line not in screen] == []


def test_the_tutorial_works_once_surefoot_is_installed(tmp_path):
    install, *steps = re.findall(BLOCK, TUTORIAL)
    assert "pip install" in install[2]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    follow(steps, tmp_path, {**os.environ, "PATH": path})


@pytest.mark.skipif(
    "TEST_INSTALL" not in os.environ, reason="It installs packages: run `make test-tutorial`."
)
def test_the_tutorial_works_from_a_fresh_copy(tmp_path):
    clone = tmp_path / "surefoot"
    clone.mkdir()
    subprocess.run(["cp", "-R", "src", "pyproject.toml", "README.md", "LICENSE", clone], cwd=ROOT, check=True)
    # pip may need the settings in the real home folder to find its index.
    follow(re.findall(BLOCK, TUTORIAL), clone, {**os.environ, "HOME": REAL_HOME})

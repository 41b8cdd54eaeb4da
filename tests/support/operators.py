"""Real operators from PyPI, each in a virtual environment of its own."""

import subprocess
import sys

from condctl.sandbox.processes import cache_folder


def folder_of(package):
    return cache_folder() / package.replace("==", "-")


def python_with(package):
    """The folder of the programs of an environment that has this pinned package."""
    folder = folder_of(package)
    if not (folder / ".installed").exists():
        subprocess.run(
            [sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True
        )
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", package], check=True)
        (folder / ".installed").touch()
    return folder / "bin"

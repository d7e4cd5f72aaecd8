"""What the tests of both wheels share."""

import re
import sys

from hosts import output_of


def install(folder, *requirements):
    """Gives the `bin` folder of a new environment."""
    output_of(sys.executable, "-m", "venv", folder / "venv")
    for requirement in requirements:
        output_of(folder / "venv/bin/pip", "install", "--no-compile", requirement, cwd=folder)
    return folder / "venv/bin"


def binaries_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]


def glibc_minor_needed_by(binary):
    needs = output_of("objdump", "--private-headers", binary).partition("Version References")[2]
    return max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs)), default=0)

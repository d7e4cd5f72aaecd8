"""Checks the C and C++ that a build folder compiles, and skips what has passed before in any checkout."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
CLANG, CLANG_FOR_CPP, CLANG_TIDY = "clang-22", "clang++-22", "clang-tidy-22"
# Holds an empty file for each unit that passed, named by the unit's digest.
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tfgraft/clang-tidy"


class Outcome(Enum):
    PASSED = "passed"
    KNOWN = "known to pass"
    FAILED = "failed"


@dataclass(frozen=True)
class Unit:
    file: Path
    flags: tuple[str, ...]
    folder: Path

    def command(self, *more: str) -> list[str]:
        return [CLANG if self.file.suffix == ".c" else CLANG_FOR_CPP, *self.flags, *more, str(self.file)]


def built_units(build: Path) -> list[Unit]:
    """Between them, these include every source and header. Generated sources are left out, and so are packages'."""
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"].endswith((".cpp", ".cxx")) and "site-packages" not in Path(entry["file"]).parts:
            words = shlex.split(entry["command"])
            units.append(Unit(Path(entry["file"]), tuple(words[1 : words.index("-o")]), Path(entry["directory"])))
    return units


def other_units() -> list[Unit]:
    """The examples, which the build leaves out, and the C sources."""
    tensorflow = sysconfig.get_path("platlib") + "/tensorflow/include"
    c_flags = ("-D_GNU_SOURCE", "-Isrc/runtime/c_api", "-isystem", tensorflow)
    in_c = [Unit(file, c_flags, ROOT) for folder in ("examples", "src") for file in ROOT.glob(f"{folder}/**/*.c")]
    return in_c + [Unit(file, ("-std=c++20", "-Isrc"), ROOT) for file in ROOT.glob("examples/custom_pass/*.cpp")]


def sources_in(unit: Unit) -> list[Unit]:
    """The sources that a unity build joined into the unit."""
    if unit.file.suffix != ".cxx":
        return []
    return [replace(unit, file=Path(name)) for name in re.findall(r'#include "(.*)"', unit.file.read_text())]


@cache
def tidy_settings() -> bytes:
    nested = [
        file for folder in ("benchmarks", "examples", "src", "tests") for file in ROOT.glob(f"{folder}/**/.clang-tidy")
    ]
    files = [f"{file}\n{file.read_text()}".encode() for file in sorted([ROOT / ".clang-tidy", *nested])]
    return b"".join([subprocess.check_output([CLANG, "--version"]), *files])


def digest_of(unit: Unit) -> str | None:
    """Covers all that clang-tidy reads, but not where the checkout lies. None if a header is missing."""
    # Unlike plain preprocessing, this keeps the comments, macros and indentation, which some checks read.
    text = subprocess.run(unit.command("-E", "-frewrite-includes"), cwd=unit.folder, capture_output=True)
    if text.returncode != 0:
        return None
    everything = b"\0".join([tidy_settings(), *map(os.fsencode, unit.command()), text.stdout])
    for folder, name in ((sys.prefix, b"<python>"), (ROOT, b"<checkout>")):
        everything = everything.replace(os.fsencode(folder) + b"/", name)
    return hashlib.sha256(everything).hexdigest()


def outcome_of(words: list[str], folder: Path) -> Outcome:
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode == 0:
        return Outcome.PASSED
    print(done.stdout + done.stderr, flush=True)
    return Outcome.FAILED


def tidy(unit: Unit) -> Outcome:
    digest = digest_of(unit)
    if digest and (PASSED / digest).exists():
        return Outcome.KNOWN
    outcome = outcome_of([CLANG_TIDY, "--quiet", str(unit.file), "--", *unit.flags], unit.folder)
    # A file that was edited in the meantime leaves it unknown which text passed.
    if outcome == Outcome.PASSED and digest and digest == digest_of(unit):
        PASSED.mkdir(parents=True, exist_ok=True)
        (PASSED / digest).touch()
    return outcome


def parse_alone(source: Unit) -> Outcome:
    ccache = ["env", f"CCACHE_BASEDIR={ROOT}", "CCACHE_NOHASHDIR=1", "ccache"]
    return outcome_of([*ccache, *source.command("-fsyntax-only", "-c")], source.folder)


def check_each(name: str, check: Callable[[Unit], Outcome], units: list[Unit]) -> bool:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(check, units))
    print(f"{name}:", ", ".join(f"{outcomes.count(each)} {each.value}" for each in Outcome if each in outcomes))
    return bool(outcomes) and Outcome.FAILED not in outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["tidy", "includes"], help="run clang-tidy, or parse each source alone")
    parser.add_argument("build", type=Path, help="a unity build, configured for Clang")
    parser.add_argument("folders", type=Path, nargs="*", default=[Path()], help="parse only the sources in these")
    arguments = parser.parse_args()
    units = built_units(arguments.build)
    if arguments.check == "tidy":
        return 0 if check_each("units under clang-tidy", tidy, units + other_units()) else 1
    # A kernel is compiled for several instruction sets, and has the same includes in each.
    sources = {source.file: source for unit in units for source in sources_in(unit)}
    folders = {folder.resolve() for folder in arguments.folders}
    chosen = [source for file, source in sources.items() if folders.intersection(file.resolve().parents)]
    return 0 if check_each("sources parsed alone", parse_alone, chosen) else 1


if __name__ == "__main__":
    sys.exit(main())

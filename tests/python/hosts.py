"""Builds examples/serve.c, a host that has only TensorFlow's C API."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "examples/serve.c"

# Each function jumps through a pointer, which a constructor of the executable fills.
FORWARDER = """
#include <dlfcn.h>
#define FORWARD(name) void* real_##name; \\
  __asm__(".pushsection .text; .globl " #name "; " #name ": jmp *real_" #name "(%rip); .popsection");
#define FIND(name) real_##name = dlsym(library, #name);
NAMES(FORWARD)
__attribute__((constructor)) static void start_tensorflow(void) {
  void* library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  NAMES(FIND)
}
"""


def output_of(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_linked_host(path, headers, *libraries):
    flags = [f"-I{headers}", f"-Wl,-rpath,{libraries[0].parent}", "-Wl,--allow-shlib-undefined"]
    output_of("cc", SOURCE, "-o", path, *flags, *libraries)
    return path


def build_exporting_host(path, headers, library, plugin):
    """Like Serving, it exports the C API from the executable, which works only once its constructors have run."""
    names = {name.decode() for name in re.findall(rb"TF_[A-Z][a-z]\w*", plugin.read_bytes())}
    names |= set(re.findall(r"(TF_\w+)\(", SOURCE.read_text()))
    forwarder = path.with_suffix(".c")
    calls = " ".join(f"EACH({name})" for name in sorted(names))
    forwarder.write_text(f'#define LIBRARY "{library}"\n#define NAMES(EACH) {calls}\n{FORWARDER}')
    output_of("cc", SOURCE, forwarder, "-o", path, f"-I{headers}", "-D_GNU_SOURCE", "-rdynamic")
    return path

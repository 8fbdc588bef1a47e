"""A pytest plugin for Linux, which compiles and links all code as it would be on a Mac.

    python -m pytest -p mach_o tests/kernels

The code is Mach-O for this CPU, or on Arm for an Apple M1, with Apple's calling convention and
names, and JITLink links it. The C library, the kernel and BLAS are still those of Linux.
"""

import ctypes
import os

import llvmlite.binding as llvm

IS_ARM = llvm.get_process_triple().startswith("aarch64")
TRIPLE = f"{'arm64' if IS_ARM else 'x86_64'}-apple-darwin23.0.0"
MAGIC = b"\xcf\xfa\xed\xfe"
#: What LLVM calls of its own accord, and Linux has too.
HELPERS = "bzero", "memcpy", "memmove", "memset", "floor", "trunc"
_linked = []


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
def memset_pattern16(start, pattern, size):
    """LLVM calls this function of Apple's C library to fill memory."""
    ctypes.memmove(start, ctypes.string_at(pattern, 16) * (size // 16 + 1), size)


def pytest_configure():
    if IS_ARM:
        os.environ["NUMBA_CPU_NAME"] = "apple-m1"
    llvm.get_process_triple = lambda: TRIPLE

    from tracejit.backend import linker

    libc = ctypes.CDLL(None)
    helpers = {name: libc[name] for name in HELPERS}
    helpers |= {"memset_pattern16": memset_pattern16, "__bzero": libc.bzero}
    addresses = {name: ctypes.cast(x, ctypes.c_void_p).value for name, x in helpers.items()}

    def link(objects, imports, exports, link=linker.link):
        """An engine for macOS would add the underscores, but it can only be made on a Mac."""
        assert all(code.startswith(MAGIC) for code in objects)
        _linked.extend(map(len, objects))
        imports = {f"_{name}": address for name, address in (addresses | imports).items()}
        memory, found = link(objects, imports, [f"_{name}" for name in exports])
        return memory, {name[1:]: address for name, address in found.items()}

    linker.link = link


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Linked {len(_linked)} Mach-O objects.")

"""Scratch memory, aligned to 64 bytes. Neither function needs the GIL.

`ptr tj_allocate(i64 bytes)` gives null on failure; `void tj_free(ptr)` accepts null.

The memory is CPython's raw kind, so tracemalloc sees it. While tracemalloc is on, its
hook takes the GIL: a task that allocates must be launched with the GIL released.
"""

from __future__ import annotations

import mmap

from tracejit.backend.builder import Module

ALIGNMENT = 64
HUGE_PAGES_FROM = 4 << 20


def build(module: Module) -> None:
    fn = module.function("tj_allocate", "ptr", ["i64"], public=True)
    (size,) = fn.parameters
    with fn.when(fn.icmp("slt", size, 0), rare=True):
        fn.ret(fn.const("ptr", 0))
    block = fn.call("PyMem_RawMalloc", "ptr", size + ALIGNMENT)
    with fn.when(fn.icmp("eq", block, 0), rare=True):
        fn.ret(block)
    location = fn.convert("ptrtoint", block, "i64")
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with fn.when(fn.icmp("sge", size, HUGE_PAGES_FROM), rare=True):
            skip = -location & (mmap.PAGESIZE - 1)
            advice = fn.const("i32", mmap.MADV_HUGEPAGE)
            fn.call("madvise", "i32", fn.offset(block, skip), size - skip, advice)
    # malloc aligns to a word at least, which leaves room to note where the block starts.
    aligned = fn.offset(block, ALIGNMENT - (location & (ALIGNMENT - 1)))
    fn.store(block, fn.offset(aligned, -8))
    fn.ret(aligned)

    fn = module.function("tj_free", "void", ["ptr"], public=True)
    (aligned,) = fn.parameters
    with fn.when(fn.icmp("ne", aligned, 0)):
        fn.call("PyMem_RawFree", "void", fn.load(fn.offset(aligned, -8), "ptr"))
    fn.ret()

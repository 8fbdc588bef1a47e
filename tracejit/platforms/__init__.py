"""All that depends on the operating system. No other package asks which one this is.

    system   symbols, memory, CPUs, signals and private files: `posix` or `windows`
    calls    writes native code's calls for threads and clocks: `posix_calls` or `windows_calls`
    forks    hooks that run around `os.fork`

The two modules of each pair offer the same names, which the POSIX one documents. What depends on
the CPU alone, such as the registers of floating-point flags, is in `backend/`.

`import tracejit` waits for this package, so it puts off slow imports such as `signal`.
"""

import sys

if sys.platform == "win32":
    from tracejit.platforms import windows as system
    from tracejit.platforms import windows_calls as calls
else:
    from tracejit.platforms import posix as system
    from tracejit.platforms import posix_calls as calls

__all__ = ["calls", "system"]

"""Writing LLVM IR as text, compiling it and linking it. Nothing here knows of traces."""

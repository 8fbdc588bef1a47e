"""From loop nests to machine code. No other package imports Numba or llvmlite.

A lowered kernel passes through these, in order:

    emit/        writes the kernel as LLVM IR, in text, with `builder` and `registers`
    elements/    writes each element op for `emit`, with NumPy's values and floating-point flags
    machine      finds the code for that text in memory or on disk, or else calls the next two
    compiler     optimises the text and makes object code, for the CPU that `target` describes
    linker       loads object code, with the addresses that `symbols` finds

The rest serves them:

    native/      the support library that kernels call: threads, memory, polls, random draws
    calls/       code that serves a whole short call, guard included
    abi/         the private binary interfaces of NumPy and CPython
    samplers     tests that native random draws give the numbers that the generators' methods do
    array_test   a guard's test of an array, as one native call
    workers      the threads that compile, and `unlocked` the calls of LLVM that they make at once
    binding      imports llvmlite
    resources    checks beforehand that LLVM will get the memory that it needs
    self_test    tries compiled code in a child process, on platforms where it is unproven
    threads      the default number of threads
"""

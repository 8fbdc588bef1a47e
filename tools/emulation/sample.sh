#!/usr/bin/env bash
# Run a few minutes of `make test-arm` and of `make test-windows`, side by side, for CI.
# The foreign Pythons are installed in FOLDER.
set -euo pipefail
folder=${1:?usage: $0 FOLDER}
cd "$(dirname "$0")/../.."

has() { command -v "$1" >/dev/null; }
if ! { has wine && has qemu-aarch64; } && ((EUID != 0)) && ! sudo -n true 2>/dev/null; then
    echo "Skipped: only root can install Wine and qemu."
    exit
fi

# One at a time, since apt and micromamba each hold a lock.
make EMULATED="$folder" "$folder/arm/python" "$folder/windows/python"

pool=tests/backend/test_support.py
system=tests/platforms/test_every_system.py
self_test=tests/platforms/test_self_test.py::test_a_pass_is_remembered_and_shown

make test-arm EMULATED="$folder" ARGS=-q \
    TESTS="$self_test $system $pool tests/test_semantics.py -k 'remembered or do_not_fit or clocks \
        or numbered or each_task or many_launches or reach_the_caller or threads. and semantics'" \
    MACH_O_TESTS=tests/kernels/test_lanes_and_threads.py >"$folder/arm.log" 2>&1 &
arm=$!

status=0
make test-windows EMULATED="$folder" ARGS=-q \
    TESTS="$self_test $system $pool tests/platforms/test_windows.py tests/test_packaging.py \
        tests/test_semantics.py tests/kernels/test_lanes_and_threads.py" || status=1
wait "$arm" || status=1
cat "$folder/arm.log"
exit "$status"

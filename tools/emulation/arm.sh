#!/usr/bin/env bash
# Make FOLDER/python: CPython for 64-bit Arm Linux under qemu, with tracejit's dependencies.
# shellcheck source=tools/emulation/common.sh
source "$(dirname "$0")/common.sh" "${1:?usage: $0 FOLDER}"

need qemu-aarch64 qemu-user
install_python linux-aarch64 sysroot_linux-aarch64=2.28
install_wheels "$folder/env/lib/python$version/site-packages" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64

# Python takes this script for `sys.executable`, so its child processes are emulated too.
cat >"$folder/env/bin/emulated-python" <<END
#!/bin/sh
# qemu shows the host's /proc/cpuinfo, so the CPU has to be named. qemu itself offers every
# instruction, since the Mach-O tests use an Apple M1's, but for two slow kinds.
export NUMBA_CPU_NAME="\${NUMBA_CPU_NAME-neoverse-n1}" PYTHONPYCACHEPREFIX="$folder/bytecode"
unset PYTHONDONTWRITEBYTECODE
exec qemu-aarch64 -cpu max,pauth=off,sve=off -L "$folder/env/aarch64-conda-linux-gnu/sysroot" \\
    -0 "$folder/env/bin/emulated-python" "$folder/env/bin/python$version" "\$@"
END
chmod +x "$folder/env/bin/emulated-python"
ln -sf env/bin/emulated-python "$folder/python"

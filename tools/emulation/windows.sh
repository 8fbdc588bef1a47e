#!/usr/bin/env bash
# Make FOLDER/python: CPython for 64-bit Windows under Wine, with tracejit's dependencies.
# shellcheck source=tools/emulation/common.sh
source "$(dirname "$0")/common.sh" "${1:?usage: $0 FOLDER}"

need wine wine wine64
install_python win-64
site=$folder/env/Lib/site-packages
install_wheels "$site" --platform win_amd64 colorama pip setuptools
cat >"$site/sitecustomize.py" <<END
# Wine 8 lacks CopyFile2, and what the module platform asks of WMI. Python can do without both.
import _winapi, sys
del _winapi.CopyFile2
sys.modules["_wmi"] = None
END

export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml="
wine reg add 'HKCU\Software\Wine' /v Version /d win10 /f </dev/null 2>&1 | cat >/dev/null
# With no debugger to start, a process that crashes just ends.
wine reg add 'HKLM\Software\Microsoft\Windows NT\CurrentVersion\AeDebug' /v Debugger /d '' /f \
    </dev/null 2>&1 | cat >/dev/null

cat >"$folder/python" <<END
#!/usr/bin/env bash
# Wine's own C library lacks functions that NumPy needs, so Microsoft's comes first.
export WINEPREFIX="$WINEPREFIX" WINEDEBUG=-all WINEDLLOVERRIDES="$WINEDLLOVERRIDES;ucrtbase=n"
export WINEPATH="Z:$folder/env;Z:$folder/env/Library/bin" PYTHONPYCACHEPREFIX="Z:$folder/bytecode"
# pip builds with the setuptools that is installed, and asks no registry.
export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_FIND_LINKS='' LC_ALL=C.UTF-8
unset PYTHONDONTWRITEBYTECODE PIP_CONSTRAINT
set -o pipefail  # Python cannot start unless its output is a pipe.
wine "$folder/env/python.exe" "\$@" </dev/null 2>&1 | cat
END
chmod +x "$folder/python"

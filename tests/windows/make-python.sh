#!/usr/bin/env bash
# Usage: make-python.sh DIR REQUIREMENT...
# Install conda-forge's Python for Windows in DIR, with these packages. DIR/python runs it under Wine.
set -euo pipefail
for needed in wine micromamba; do
    type -P "$needed" > /dev/null || { echo "The Windows tests need $needed. Install it, and try again." >&2; exit 2; }
done
mkdir -p "$1/temp"
home=$(realpath "$1")
shift

# conda's own pip would create lib/ beside Lib/, which are one folder to Windows.
[ -f "$home/env/python.exe" ] || MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY=false micromamba create -qy \
    -r "$home/packages" -p "$home/env" --platform win-64 --override-channels -c conda-forge python=3.11

on_z="Z:${home//\//\\}"
# Wine's copies of the C and C++ libraries lack functions that the runtimes call.
libraries=$(cd "$home/env" && ls ucrtbase.dll {vcruntime,msvcp,concrt,vcomp}140*.dll | sed 's/\.dll$//' | paste -sd,)
cat > "$home/python" <<END
#!/bin/sh
# Python under Wine takes only pipes, a terminal or /dev/null as its standard streams.
export WINEPREFIX='$home/wine' WINEDEBUG=-all WINEPATH='$on_z\\env;$on_z\\env\\Library\\bin'
export WINEDLLOVERRIDES='$libraries=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=d'
# Start Wine's services apart, or they would hold the caller's pipes open.
(wineserver -p30; wine cmd /c exit) < /dev/null > /dev/null 2>&1
exec wine '$home/env/python.exe' "\$@"
END
chmod +x "$home/python"
mkdir -p "$home/wine"

windows() { "$home/python" "$@" < /dev/null 2>&1 | cat; }
windows -m ensurepip > /dev/null
windows -m pip install -q --no-warn-script-location --no-cache-dir --prefer-binary "$@"
windows -m pip install -q --no-warn-script-location --no-deps --force-reinstall "$1"

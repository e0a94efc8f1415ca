#!/usr/bin/env bash
# Builds the Windows wheel with MSVC under Wine, with warnings as errors, and runs the tests there.
# Needs wine, micromamba and uv. MSVC is a copy of Microsoft's build tools: a folder that holds
# "VC" and "Windows Kits".
#   [TORCH=2.16] windows.sh CACHE MSVC [pytest arguments]
msvc=$(realpath "${2:?the second argument is the folder of the MSVC build tools}")
. "$(dirname "$0")/common.sh"
shift

# Later Pythons call WMI and CopyFile2, which Wine 8 lacks.
conda_create "$cache/python" --platform win-64 python=3.11 ucrt vc14_runtime
install_packages x86_64-pc-windows-msvc 3.11
echo "Z:$site" >"$cache/python/Lib/site-packages/packages.pth"

export WINEPREFIX=$cache/wine WINEDEBUG=-all KMP_AFFINITY=disabled OMP_NUM_THREADS=1
# Without its debugger, Wine ends a process that crashes instead of waiting.
export WINEDLLOVERRIDES="ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe="
trap 'wineserver --kill || true' EXIT
[ -d "$WINEPREFIX" ] || wine winecfg -v win10

# What a developer prompt sets. Z: is Wine's name for the root folder.
vc=$(echo "$msvc"/VC/Tools/MSVC/*)
headers=$(echo "$msvc/Windows Kits/10/Include"/*)
libraries=$(echo "$msvc/Windows Kits/10/Lib"/*)
export INCLUDE="Z:$vc/include;Z:$headers/ucrt;Z:$headers/shared;Z:$headers/um"
export LIB="Z:$vc/lib/x64;Z:$libraries/ucrt/x64;Z:$libraries/um/x64"
export WINEPATH="Z:$vc/bin/Hostx64/x64;Z:$cache/python;Z:$cache/python/Library/bin"
export DISTUTILS_USE_SDK=1
unset CC CXX

# Under Wine, Python accepts only pipes as its standard streams.
python() { true | wine "$cache/python/python.exe" "$@" 2>&1 | cat; }
# An extension needs no manifest, and small copies of MSVC lack the tool that embeds one.
_CL_="/W3 /WX" _LINK_="/MANIFEST:NO /IGNORE:4075 /WX" python setup.py --quiet bdist_wheel
python3 -m zipfile --extract dist/*.whl .
python -m pytest -q "$@"

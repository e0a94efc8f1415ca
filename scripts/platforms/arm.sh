#!/usr/bin/env bash
# Cross-builds for Linux on Arm, and runs the tests under QEMU. Needs qemu-user, micromamba and uv.
#   [TORCH=2.16] arm.sh CACHE [pytest arguments]
. "$(dirname "$0")/common.sh"

conda_create "$cache/compiler" gxx_linux-aarch64=14 sysroot_linux-aarch64=2.28 ninja
conda_create "$cache/python" --platform linux-aarch64 python=3.12 libstdcxx
install_packages aarch64-manylinux_2_28 3.12
# Importing it crashes under QEMU, so its tests are left to skip.
uv pip uninstall --quiet --system --target "$site" onnxruntime
echo "$site" >"$cache/python/lib/python3.12/site-packages/packages.pth"

# Python takes this script for its own executable, so its child processes are emulated too.
python=$cache/python/bin/emulated
cat >"$python" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L "$cache/compiler/aarch64-conda-linux-gnu/sysroot" -0 "\$0" \\
  "$cache/python/bin/python3.12" "\$@"
SCRIPT
chmod +x "$python"

# The emulated Python starts the cross-compiler, which runs natively.
export PATH=$cache/compiler/bin:$PATH CC=aarch64-conda-linux-gnu-gcc CXX=aarch64-conda-linux-gnu-g++
export LDSHARED="$CXX -shared" LDCXXSHARED="$CXX -shared"
CFLAGS="-Wall -Wextra -Werror" "$python" setup.py --quiet build_ext --inplace >build.log 2>&1 ||
  { cat build.log; exit 1; }

# Inductor asks its compiler for -march=native, which a cross-compiler does not have.
cat >"$cache/g++" <<SCRIPT
#!/usr/bin/env bash
exec $CXX "\${@/#-march=native/-march=armv8.2-a}"
SCRIPT
chmod +x "$cache/g++"
CXX=$cache/g++ "$python" -m pytest -q "$@"

#!/usr/bin/env bash
# Trains the golden runs on an emulated 64-bit ARM processor, and compares their hashes with the pinned ones.
# It needs micromamba, pip and qemu-aarch64-static (Debian's qemu-user-static). Its arguments are the dtypes.
set -euo pipefail
cd "$(dirname "$0")/.."

arm=$(mktemp -d)
trap 'rm -rf "$arm"' EXIT

micromamba create --quiet --yes --no-pyc --prefix "$arm/env" --platform linux-aarch64 --channel conda-forge \
  python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
pip install --quiet --no-compile --target "$arm/packages" --only-binary :all: --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --constraint requirements.txt \
  filelock numba numpy platformdirs threadpoolctl

# bp compiles in a child process, which has to start under the emulator too.
cat > "$arm/python" <<WRAPPER
#!/bin/sh
exec qemu-aarch64-static -cpu neoverse-n1 -L "$arm/env/aarch64-conda-linux-gnu/sysroot" \
  -E LD_LIBRARY_PATH="$arm/env/lib" "$arm/env/bin/python3.11" "\$@"
WRAPPER
chmod +x "$arm/python"

# LLVM would ask the real processor what it is.
NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon BP_CACHE_DIR="$arm/cache" PYTHONPATH="$PWD:$arm/packages" \
  "$arm/python" - "$arm/python" "$@" <<'PYTHON'
import sys

from bp.engines.compiled.host import host
from tests import golden

_, sys.executable, *dtypes = sys.argv
found = golden.hashes(dtypes or ("float32", "float64")) | golden.predictions()
pinned = golden.pinned("training") | golden.pinned("predictions")
different = [name for name in found if found[name] != pinned[name]]
print(f"{len(found) - len(different)} of {len(found)} hashes are the pinned ones, on {host().triple}", *different, sep="\n")
sys.exit(bool(different))
PYTHON

#!/usr/bin/env bash
# Builds with AddressSanitizer and UBSan, in the environment of `python`, and then:
#   sanitize.sh tests [pytest arguments]      runs the tests
#   sanitize.sh fuzz [libFuzzer arguments]    fuzzes for ten minutes; needs clang and atheris
#   sanitize.sh run SCRIPT [arguments]        runs any script
set -euo pipefail
cd "$(dirname "$0")/../.."
job=${1:-tests}
shift || true
work=$(mktemp -d)
# AddressSanitizer writes to files, since tests demand a quiet stderr of an allocation that fails.
trap 'grep -hsv "failed to allocate" "$work"/report.* >&2 || true; rm -rf "$work"' EXIT

flags="-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
if [ "$job" = fuzz ]; then
  export CC=clang CXX=clang++
  flags+=" -fsanitize=fuzzer-no-link -fno-sanitize=function,vptr"
  runtime=$(python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
else
  runtime=$(c++ -print-file-name=libasan.so)
fi
# Python's own flags make signed overflow wrap, which would hide it from UBSan.
CFLAGS="$flags -fno-wrapv" LDFLAGS=$flags \
  python setup.py --quiet build --build-base "$work/build" --build-lib "$work/site" >"$work/log" 2>&1 ||
  { cat "$work/log"; exit 1; }
grep -q __asan_report "$work"/site/torchbridge/_native*.so

# CPython and torch leave memory behind at exit, so scripts/stress/cycles.py looks for leaks instead.
# The sanitizer's runtime must be preloaded ahead of the CUDA stand-in.
sanitized() {
  python scripts/stand_in.py sh -c 'LD_PRELOAD="$0 ${LD_PRELOAD:-}" exec env "$@"' \
    "$runtime $(c++ -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
    ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1:log_path=$work/report" \
    UBSAN_OPTIONS=print_stacktrace=1 \
    PYTHONPATH="$work/site" python -P "$@"
}
case $job in
  tests) sanitized -m pytest -q --capture=sys "$@" ;;
  fuzz) sanitized scripts/stress/fuzz.py -max_total_time=600 "$@" ;;
  run) sanitized "$@" ;;
  *) echo "unknown job '$job': use tests, fuzz or run" >&2; exit 2 ;;
esac

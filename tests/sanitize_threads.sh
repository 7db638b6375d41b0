#!/bin/sh
# Runs the `threads` suite under ThreadSanitizer, in build-threads/. Arguments go to `meson setup`.
set -eu
cd "$(dirname "$0")/.."

# Unoptimised, which builds faster and keeps every access.
[ -f build-threads/build.ninja ] ||
    meson setup build-threads -Dbuildtype=debug -Db_sanitize=thread -Db_lundef=false "$@" >/dev/null
ninja -C build-threads --quiet tests/farattn-tests

# Under the sanitizer PoCL's compiler takes minutes, so this uses the kernels that the plain suite has left.
[ ! -d build/tests/pocl-cache ] || export POCL_CACHE_DIR="${POCL_CACHE_DIR:-$PWD/build/tests/pocl-cache}"

# The sanitizer sees only host code, which one path covers.
TSAN_OPTIONS="suppressions='$PWD/tests/thread_races.supp'" FARATTN_TEST_DEVICE=cpu FARATTN_TEST_PATHS=cpu \
    build-threads/tests/farattn-tests threads

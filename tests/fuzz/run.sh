#!/usr/bin/env bash
# run.sh [SECONDS [TARGET...]]: runs each fuzz target for that long (default 5), under the address and undefined
# behaviour sanitizers, from the seed FARATTN_TEST_SEED. Corpora stay in build-fuzz/runs/, as does an input that fails.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-5}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(arguments npy_file pattern_file tuning_file)

# CLBlast would ask more of OpenCL than the mock driver has.
[[ -f build-fuzz/build.ninja ]] ||
    CC=clang meson setup build-fuzz -Doptimization=1 -Ddebug=true -Db_lundef=false -Db_sanitize=address,undefined \
        -Dclblast=disabled -Dtests=enabled -Dexamples=disabled \
        -Dc_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all' >/dev/null
ninja -C build-fuzz --quiet fuzzers

mkdir -p build-fuzz/runs/{arguments,npy_file,pattern_file,tuning_file}
cp examples/patterns.json build-fuzz/runs/pattern_file/
cp tests/fuzz/tuning.json build-fuzz/runs/tuning_file/
cd build-fuzz/runs

# npy_seed NAME HEADER DATA
npy_seed() { printf "\x93NUMPY\1\0\x$(printf %x ${#2})\0%s%s" "$2" "$3" >"npy_file/$1"; }
npy_seed floats "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2, 1, 1), }" 12345678
npy_seed foreign "{'descr': '>f2', 'fortran_order': True, 'shape': (2, 3)}" 123456789012
npy_seed empty '{"shape": (0L,), "descr": "|b1", "fortran_order": False}' ''

# Each operation on each device, with its usual arguments.
for operation in {0..15}; do
    for device in {0..4}; do
        { printf '%b' "\x$(printf %x "$operation")\x$device" && head -c 200 /dev/zero; } >"arguments/$operation-$device"
    done
done

# A call may ask for more memory than the host has, and must then fail with a status. The .npy reader talks on stderr.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256 UBSAN_OPTIONS=print_stacktrace=1
for target in "${targets[@]}"; do
    if ! "../tests/fuzz/$target" "$target" -seed=$((${FARATTN_TEST_SEED:-0} + 1)) -max_total_time="$seconds" \
        -max_len=1024 -timeout=60 -close_fd_mask=2 -artifact_prefix="$PWD/$target-" >"$target.log" 2>&1; then
        tail -n 80 "$target.log"
        exit 1
    fi
    echo "$target: $(tail -n 1 "$target.log")"
done

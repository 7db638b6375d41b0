#!/usr/bin/env bash
# Puts the NVIDIA kernels through clang and ptxas, which needs no GPU. Fails on errors, and on ptxas's notices that it
# serialised the tensor-core products or ignored the register budget. Prints each kernel's registers and spills.
#
# usage: compile.sh SOURCES_PROGRAM FOLDER
set -euo pipefail
sources=$1
folder=$2
builtins=/usr/lib/clc/nvptx64--nvidiacl.bc
clang='clang-15' # reads the bitcode of libclc-15

for needed in "$clang" ptxas nvdisasm; do
    command -v "$needed" >/dev/null || { echo "skipped: $needed is missing" && exit 77; }
done
[ -f "$builtins" ] || { echo "skipped: libclc-15 is missing" && exit 77; }

# No device in CI takes these. They are OpenCL C 3, whose address spaces refuse some code that 1.2 accepts.
for steps in 0 1; do
    "$sources" subgroups "$steps" | "$clang" -x cl -cl-std=CL3.0 -target spir64 -w -fsyntax-only -
done

mkdir -p "$folder"
rm -f "$folder"/*.cl
"$sources" write "$folder"

for source in "$folder"/*.cl; do
    stem=${source%.cl}
    IFS=. read -r _ sm threads <<<"$(basename "$stem")"
    # This clang knows no sm_89 or sm_90 and writes no .reqntid, so the header is made to look like the driver's.
    # It also gives up on unrolling sooner than the driver does.
    "$clang" -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -march=sm_75 -O3 -Werror -S -o - \
        -Wno-linker-warnings -Wno-constant-logical-operand -mllvm -pragma-unroll-threshold=200000 \
        -Xclang -mlink-builtin-bitcode -Xclang "$builtins" "$source" |
        sed -E "s/^\.version .*/.version 8.5/; s/^\.target sm_75/.target sm_$sm/
                /\.entry /,/^\)/ s/^\)/)\n.reqntid $threads, 1, 1/" |
        if ((sm == 90)); then "$sources" retarget; else cat; fi >"$stem.ptx"
    report=$(ptxas -arch="sm_${sm/90/90a}" -v -o "$stem.cubin" "$stem.ptx" 2>&1) || { echo "$report" && exit 1; }
    if (($(grep -oE '[0-9]+ bytes smem' <<<"$report" | cut -d' ' -f1) > 226 * 1024)); then
        echo "$stem needs more local memory than the driver grants" && exit 1
    fi
    echo "$(basename "${stem%.*}"): $(grep -oE '[0-9]+ bytes (stack frame|spill stores)' <<<"$report" | paste -sd,)"
    if grep -E 'Performance Loss|warning' <<<"$report"; then
        exit 1
    fi
    if [[ $stem == *mma* ]] && nvdisasm "$stem.cubin" | grep -F 'desc[UR1]'; then
        echo "$stem has an illegal instruction: see COPY in cl/path/mma/ptx.cl" && exit 1
    fi
done

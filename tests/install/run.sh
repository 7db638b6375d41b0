#!/usr/bin/env bash
# Gets the latest commit by each route that docs/integrating.md describes, and builds and runs outside programs with it.
# Nothing here is optimised, as only the build is under test.
# shellcheck disable=SC2046 # pkg-config prints lists of words
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export POCL_CACHE_DIR=$work/pocl-cache
unset PKG_CONFIG_PATH LD_LIBRARY_PATH

fail() { echo "FAILED: $*" >&2 && exit 1; }

# Shows a command's output only if it fails.
quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && fail "$*"; }; }

# expect WHAT ACTUAL EXPECTED
expect() { [[ $2 == "$3" ]] || fail "$1: $(diff <(echo "$3") <(echo "$2"))"; }

# install_from SOURCE PREFIX OPTION...
install_from() {
    quietly meson setup "$1/build" "$1" --prefix "$work/$2" --libdir lib --buildtype plain -Dwerror=true "${@:3}"
    quietly meson install -C "$1/build"
}

# with_only_opencl FOLDER COMMAND...: hides all other packages, and takes the OpenCL loader from that folder.
with_only_opencl() {
    mkdir -p packages
    printf 'Name: OpenCL\nDescription:\nVersion: 1.2\nLibs: -L%s -lOpenCL\n' "$1" >packages/OpenCL.pc
    PKG_CONFIG_LIBDIR=$work/packages CMAKE=false "${@:2}"
}

use_prefix() { export PKG_CONFIG_PATH=$work/$1/lib/pkgconfig LD_LIBRARY_PATH=$work/$1/lib; }
dynamic_entries() { objdump -p "$2" | awk -v tag="$1" '$1 == tag { print $2 }' | sort; }
symbols() { nm --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort; }
expect_static() { ! dynamic_entries NEEDED "$1" | grep farattn || fail "$1 is not linked statically"; }

core_from_git() {
    quietly git clone "file://$checkout" clone
    mkdir app
    cp clone/tests/install/app/* clone/examples/{example.h,first_call.c,sparse_prefill.c,patterns.json} app

    with_only_opencl "$loader_folder" install_from clone core
    expect 'the core alone' "$(cd core && echo * lib/*.so)" 'include lib lib/libfarattn.so'
    expect 'what the core needs' "$(dynamic_entries NEEDED core/lib/libfarattn.so | grep -vE '^(libc\.|libm\.|ld-)')" \
        libOpenCL.so.1
    use_prefix core
    cc app/first_call.c $(pkg-config --cflags --libs farattn) -lm -o first_call
    ./first_call
}

missing_package_is_refused() {
    ! with_only_opencl "$loader_folder" meson setup refused clone -Dtools=enabled >log 2>&1 ||
        fail 'the tool was configured without Jansson'
    grep -q 'the tool needs .* Jansson' log || fail "the refusal does not name Jansson: $(cat log)"
}

# There is no loader for aarch64 here, so a library of empty functions stands in for it at link time.
core_for_aarch64() {
    symbols -D --without-symbol-versions "$loader_folder/libOpenCL.so" | sed -n 's/^cl.*/void &(void) {}/p' >loader.c
    aarch64-linux-gnu-gcc -shared -fPIC loader.c -o libOpenCL.so
    with_only_opencl "$work" quietly meson setup cross clone --cross-file "$checkout/tests/install/aarch64.ini" \
        --buildtype plain -Dwerror=true
    quietly ninja -C cross
    expect 'the machine' "$(readelf -h cross/examples/first_call | awk '/Machine/ { print $2 }')" AArch64
}

everything_from_an_archive() {
    quietly meson dist -C clone/build --no-tests --formats gztar
    mkdir archive
    tar -xf clone/build/meson-dist/farattn-*.tar.gz -C archive --strip-components 1
    install_from archive full -Dmodel=enabled -Dclblast=enabled -Dtools=enabled -Dtests=disabled -Dexamples=disabled
    rm -rf archive clone
    ! grep -rlF -e "$work/archive" -e "$checkout" full || fail 'installed files name their sources'
    env -u LD_LIBRARY_PATH full/bin/farattn bench --causal --heads 2 --queries 200 --keys 200 --dim 64
    use_prefix full
}

exports_match_the_headers() {
    local declared
    declared=$(cat full/include/farattn/*.h | tr -d '\n' | grep -oP 'FAR_API [^;#]*?\Kfar_\w+(?=\()' | sort)
    expect 'the exports' "$(symbols -D full/lib/*.so)" "$declared"
    expect 'names without the prefix' "$(symbols -g full/lib/*.a | grep -v '^far_')" ''
    for library in libfarattn.so libfarattn-model.so; do
        expect 'the soname' "$(dynamic_entries SONAME "full/lib/$library")" "$library.0"
    done
    env -u LD_LIBRARY_PATH ldd full/lib/libfarattn-model.so | grep -F "$work/full/lib/libfarattn.so.0" >/dev/null ||
        fail 'libfarattn-model does not find the core beside it'
}

each_header_stands_alone() {
    local strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror -I full/include)
    cc -std=c11 "${strict[@]}" -x c full/include/farattn/*.h
    c++ -std=c++17 "${strict[@]}" -x c++ full/include/farattn/*.h
}

through_pkg_config() {
    cc app/sparse_prefill.c $(pkg-config --cflags --libs farattn-model) -lm -o sparse_prefill
    ./sparse_prefill app/patterns.json
    c++ -std=c++17 app/app.cpp $(pkg-config --cflags --libs farattn-model) -o cpp_app
    ./cpp_app
}

# Taking all of both archives shows any dependency that their package files leave out.
statically() {
    cc app/first_call.c -Wl,--as-needed -l:libfarattn.a $(pkg-config --static --cflags --libs farattn) -o first_call
    cc app/sparse_prefill.c -Wl,--as-needed,--whole-archive -l:libfarattn-model.a -l:libfarattn.a \
        -Wl,--no-whole-archive -l:libclblast.a $(pkg-config --static --cflags --libs farattn-model) -o sparse_prefill
    expect_static first_call
    expect_static sparse_prefill
    ./first_call
    ./sparse_prefill app/patterns.json
}

from_cmake() {
    unset PKG_CONFIG_PATH LD_LIBRARY_PATH
    quietly cmake -S app -B cmake -G Ninja "-DCMAKE_PREFIX_PATH=$work/full"
    quietly cmake --build cmake
    cmake/first_call
    cmake/app
}

as_a_subproject() {
    mkdir app/subprojects
    printf '[wrap-git]\nurl = file://%s\nrevision = head\n[provide]\ndependency_names = farattn, farattn-model\n' \
        "$checkout" >app/subprojects/farattn.wrap
    quietly meson setup parent app --buildtype plain --wrap-mode forcefallback
    quietly ninja -C parent
    expect "the subproject's parts" "$(cd parent/subprojects/farattn && echo */)" 'cl/ src/'
    expect_static parent/app_static
    parent/first_call
    parent/app
    parent/app_static
}

loader_folder=$(dirname "$(realpath "$(cc -print-file-name=libOpenCL.so)")")
for step in core_from_git missing_package_is_refused core_for_aarch64 everything_from_an_archive \
    exports_match_the_headers each_header_stands_alone through_pkg_config statically from_cmake as_a_subproject; do
    echo "-- ${step//_/ }"
    "$step"
done

# shellcheck shell=sh
# Installs Debian or Ubuntu packages, and only those that are missing. For other scripts to source.

missing=

# need PACKAGE COMMAND...: notes the package as missing unless the command succeeds.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

has_opencl_driver() {
    [ -n "${OCL_ICD_VENDORS-}${OCL_ICD_FILENAMES-}" ] || ls /etc/OpenCL/vendors/*.icd
}

# compiles COMPILER LANGUAGE. A compiler may be several words, as in "ccache gcc".
compiles() {
    echo '#include <stdio.h>' | $1 -x "$2" -E -
}

need_for_demo() {
    need 'gcc libc6-dev' compiles "${CC:-cc}" c
    need meson command -v meson
    need ninja-build command -v ninja
    need pkg-config command -v pkg-config
    need ocl-icd-opencl-dev pkg-config OpenCL
    need libclblast-dev pkg-config clblast
    need libjansson-dev pkg-config jansson
    need libpng-dev pkg-config libpng
    need pocl-opencl-icd has_opencl_driver
}

need_for_tests() {
    need check pkg-config check
    need g++ compiles "${CXX:-c++}" c++
}

# Only a terminal is asked for a password.
may_use_sudo() {
    command -v sudo >/dev/null || return 1
    sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v -p "Password for sudo, to install$missing: "; }
}

install_missing() {
    [ -n "$missing" ] || return 0
    install="apt-get install -y --no-install-recommends$missing"
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalents of these Debian packages, then run this again:$missing" >&2
        exit 1
    elif [ "$(id -u)" -eq 0 ]; then
        as_root='env'
    elif may_use_sudo; then
        as_root='sudo -n env'
    else
        printf 'Some packages are missing. Install them, then run this again:\n\n    %s\n' \
            "sudo apt-get update && sudo $install" >&2
        exit 1
    fi
    echo "Installing$missing"
    # One unreachable source fails the update, yet the others may hold every package.
    $as_root apt-get update -qq || true
    # shellcheck disable=SC2086 # $install is a list of words
    $as_root DEBIAN_FRONTEND=noninteractive $install -qq
    missing=
}

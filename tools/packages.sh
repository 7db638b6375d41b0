# shellcheck shell=sh
# Installs Debian or Ubuntu packages, and only those that are missing. For other scripts to source.

missing=

# need PACKAGE COMMAND...: notes the package as missing unless the command succeeds.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

install_missing() {
    [ -n "$missing" ] || return 0
    install="apt-get install -y --no-install-recommends$missing"
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalents of these Debian packages, then run this again:$missing" >&2
        exit 1
    elif [ "$(id -u)" -eq 0 ]; then
        as_root='env'
    elif sudo -n true 2>/dev/null; then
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

#!/bin/sh
# Installs or upgrades thermoledger from the checkout or offline bundle that holds this file.
#
#   sudo ./install.sh            the program; units that are there move to it, with their flags
#   sudo ./install.sh FLAG...    the same, and `thermoledger install --start FLAG...`
#
# Each run builds a new environment beside the last, so a failure leaves the old one running.
set -eu
umask 022
here="$(cd "$(dirname "$0")" && pwd)"
if [ "$(id -u)" = 0 ]; then
    prefix=/opt/thermoledger commands=/usr/local/bin units=/etc/systemd/system
else
    prefix="${XDG_DATA_HOME:-$HOME/.local/share}/thermoledger" commands="$HOME/.local/bin"
    units="${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user"
fi
prefix="${THERMOLEDGER_PREFIX:-$prefix}"
commands="${THERMOLEDGER_BIN_DIR:-$commands}"
unit_dir=

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

case "${1:-}" in
    -h | --help) sed -n '2,7s/^# \{0,1\}//p' "$0"; exit 0 ;;
    --unit-dir) unit_dir="${2:?--unit-dir needs a folder}"; shift 2 ;;
    --unit-dir=*) unit_dir="${1#*=}"; shift ;;
esac
case "$prefix" in
    /*/thermoledger) ;;
    *) fail "THERMOLEDGER_PREFIX must be a whole path that ends in /thermoledger" ;;
esac

find_python() {
    if [ -d "$here/wheels" ]; then
        read -r machine versions <"$here/platform"
        [ "$machine" = "$(uname -m)" ] || fail "this bundle is for $machine, not $(uname -m)"
        (cd "$here/wheels" && sha256sum --quiet -c ../SHA256SUMS) || fail "the bundle is damaged"
    fi
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys
here, wanted = "%d.%d" % sys.version_info[:2], sys.argv[1].split()
sys.exit(here not in wanted if wanted else sys.version_info < (3, 11))' "${versions:-}" 2>/dev/null
        then return; fi
    done
    fail "found no Python ${versions:-3.11 or later}; set PYTHON to one"
}

# Debian and Ubuntu leave pip out of the standard library, so any copy of it will do.
install_packages() {
    set -- install --quiet --disable-pip-version-check --no-compile
    if [ -d "$here/wheels" ]; then
        PYTHONPATH="$(ls "$here"/wheels/pip-*.whl)" "$release/bin/python" -m pip "$@" \
            --no-index --find-links "$here/wheels" --ignore-installed thermoledger
    elif "$release/bin/python" -m ensurepip >/dev/null 2>&1; then
        "$release/bin/python" -m pip "$@" --constraint "$here/requirements.txt" "$here"
    elif "$python" -m pip --version >/dev/null 2>&1; then
        "$python" -m pip --python "$release/bin/python" "$@" \
            --constraint "$here/requirements.txt" "$here"
    else
        fail "$python has no pip: run \`sudo apt install python3-venv\`, or use an offline bundle"
    fi
}

find_python
mkdir -p "$prefix/releases" "$commands"
release="$(mktemp -d "$prefix/releases/$(date +%Y%m%d)-XXXX")"
chmod 755 "$release"
trap 'rm -rf "$release"' EXIT
trap 'exit 130' INT TERM HUP
echo "Installing into $release"
"$python" -m venv --without-pip "$release"
# Root must leave no bytecode in the checkout.
(export PYTHONDONTWRITEBYTECODE=1; install_packages)
# This proves that it runs, and compiles what the services load: they may not write here.
PYTHONDONTWRITEBYTECODE= "$release/bin/python" -P -c 'import compileall, thermoledger
compileall.compile_dir(thermoledger.__path__[0], quiet=1)
import thermoledger.cli.commands.guard, thermoledger.cli.commands.serve'
echo "$commands/thermoledger" >"$release/command-link"

# `install` puts the old units back if it fails. A unit that it does leave must keep its program.
trap 'grep -qsF "/${release##*/}/" "${unit_dir:-$units}"/thermoledger-*.service ||
    rm -rf "$release"' EXIT
if [ $# -gt 0 ]; then
    if [ -n "$unit_dir" ]; then set -- --unit-dir "$unit_dir" "$@"; else set -- --start "$@"; fi
    "$release/bin/thermoledger" install "$@" || fail "the installation did not finish"
fi
"$release/bin/thermoledger" install --upgrade ${unit_dir:+--unit-dir "$unit_dir"} ||
    fail "the units were not upgraded"
trap - EXIT

previous="$(readlink "$prefix/bin" || true)"
if [ -f "$prefix/pyvenv.cfg" ] && [ -z "$previous" ]; then
    # The first release was installed by hand, straight into this folder.
    for part in bin include lib lib64 share pyvenv.cfg; do rm -rf "${prefix:?}/$part"; done
fi
for part in bin lib pyvenv.cfg; do ln -sfn "$release/$part" "$prefix/$part"; done
ln -sfn "$prefix/bin/thermoledger" "$commands/thermoledger"
# The previous one stays, since a command that was started by hand may still be running from it.
for old in "$prefix"/releases/*; do
    [ "$old" = "$release" ] || [ "$old/bin" = "$previous" ] || rm -rf "$old"
done
echo "Installed $("$release/bin/thermoledger" --version) as $commands/thermoledger"

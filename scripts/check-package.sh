#!/bin/bash
# Installs the committed project from a built wheel and from a git URL, with no development
# packages, and runs it away from the source tree.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
uv="$root/.venv/bin/uv"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$uv" build --quiet --out-dir dist "$root"
"$uv" venv --quiet --python "$root/.venv/bin/python" venv
printf 'time,temperature\n0,70\n30,80\n60,70\n' >log.csv
for package in dist/*.whl "git+file://$root"; do
    "$uv" pip install --quiet --python venv --constraints "$root/requirements.txt" \
        --reinstall-package thermoledger "$package"
    venv/bin/thermoledger report log.csv --json | grep '"debt_minutes": *0.5' >/dev/null
    venv/bin/thermoledger report log.csv --html report.html >/dev/null
    grep -q 'var uPlot' report.html
    venv/bin/python - <<'PYTHON'
import importlib.util, pkgutil
assert not importlib.util.find_spec("IPython")
import thermoledger.cli.commands
for module in pkgutil.walk_packages(thermoledger.cli.__path__, "thermoledger.cli."):
    importlib.import_module(module.name)
PYTHON
    echo "installs and runs from $package"
done

# The offline bundle: install over a first-release layout, refuse a mistake, upgrade, remove.
version="$(venv/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
tar --extract --file "$(OUT_DIR="$scratch" "$root/scripts/build-bundle" "$(uname -m)" "$version")"
export THERMOLEDGER_PREFIX="$scratch/opt/thermoledger" THERMOLEDGER_BIN_DIR="$scratch/bin"
export PYTHON="$scratch/venv/bin/python"
"$PYTHON" -m venv --without-pip "$THERMOLEDGER_PREFIX"
installer=("thermoledger-$(uname -m)/install.sh" --unit-dir "$scratch/units")
"${installer[@]}" --max-clock 2200 >/dev/null
cp units/thermoledger-guard.service first.service
if bin/thermoledger install --unit-dir units --warn 99 --critical 50 2>/dev/null; then exit 1; fi
cmp units/thermoledger-guard.service first.service
"${installer[@]}" >/dev/null
grep -q "^ExecStart=$(readlink "$THERMOLEDGER_PREFIX/bin")/python.* --max-clock=2200" \
    units/thermoledger-guard.service
bin/thermoledger report log.csv >/dev/null
bin/thermoledger uninstall --unit-dir units --program >/dev/null
[ -z "$(find opt bin units -mindepth 1)" ]
echo "installs, upgrades and removes itself from an offline bundle"

#!/bin/sh
# Installs vllm-router, for the gateway tests and the router's benchmark, in an environment of its own.
set -eu
tools="${TOOLS_DIR:-$HOME/.cache/thermoledger-tools}"
[ -x "$tools/vllm-router/bin/vllm-router" ] && exit 0
python3 -m venv "$tools/vllm-router/venv"
"$tools/vllm-router/venv/bin/pip" install --quiet vllm-router==0.1.17
# Only the program goes in bin/, so that this environment's python hides no other.
mkdir -p "$tools/vllm-router/bin"
ln -sf ../venv/bin/vllm-router "$tools/vllm-router/bin/vllm-router"

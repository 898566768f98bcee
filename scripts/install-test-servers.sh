#!/bin/bash
# Installs the real servers that the tests run against. Needs Debian, root and micromamba.
set -euo pipefail
tools="${TOOLS_DIR:-$HOME/.cache/thermoledger-tools}"
packages=(
    chromium curl fonts-dejavu-core gcc haproxy iproute2 munge nftables pgbouncer poppler-utils
    postgresql prometheus prometheus-alertmanager prometheus-node-exporter slurm-client
    slurmctld systemd victoria-metrics
)

if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    # The tests start their own copies, so the packages must not start theirs.
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
        trap 'rm /usr/sbin/policy-rc.d' EXIT
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

"$(dirname "$0")/install-llama-cpp.sh"
"$(dirname "$0")/install-ollama.sh"
"$(dirname "$0")/install-vllm-router.sh"
[ -x "$tools/ntfy/bin/ntfy" ] ||
    micromamba create --yes --quiet --prefix "$tools/ntfy" --channel conda-forge ntfy
[ -x "$tools/k8s/bin/kube-apiserver" ] || micromamba create --yes --quiet --prefix "$tools/k8s" \
    --channel conda-forge kubernetes-server kubernetes-client etcd kubernetes-helm
# For the gate. It is a level down, where its programs hide none of the machine's.
[ -x "$tools/pythons/3.10/bin/python" ] ||
    micromamba create --yes --quiet --prefix "$tools/pythons/3.10" --channel conda-forge python=3.10

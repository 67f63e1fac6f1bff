#!/bin/sh
# What both packages do around an install or a removal. Nothing here deletes config, manifests, state or volumes.
set -e

systemd_runs() { [ -d /run/systemd/system ]; }

reload_units() {
    if systemd_runs; then systemctl daemon-reload || true; fi
}

# A first install starts nothing: beside k3s, the config has to be set first.
installed() {
    systemd-sysusers /usr/lib/sysusers.d/trueup.conf
    # Manifests may hold Secrets, so only root and the daemon can enter.
    [ -e /etc/trueup/manifests.d ] || install -d -m 2750 -g trueup /etc/trueup/manifests.d
    [ -e /var/lib/trueup ] || install -d -m 700 -o trueup -g trueup /var/lib/trueup
    reload_units
    if systemd_runs; then systemctl try-restart trueup.service trueup-node.service || true; fi
}

removing() {
    if systemd_runs; then systemctl stop trueup-shutdown.service trueup-node.service trueup.service || true; fi
    systemctl --no-reload --quiet disable trueup-node.service trueup.service || true
    # Pods outlive the units, and afterwards there would be no command to end them.
    [ ! -d /run/trueup-node ] || trueup node reset --config /etc/trueup/config.yaml || true
}


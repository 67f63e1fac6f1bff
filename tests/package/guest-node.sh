#!/bin/sh
# Runs as root inside the guest that boot.sh starts: a pod under both units, with cgroup v2 and no network.
set -eu
export SYSTEMD_PAGER=cat SYSTEMD_COLORS=0 NO_COLOR=1 HOME=/root
trap '[ $? = 0 ] || { trueup status --all; journalctl -u trueup -u trueup-node -o cat -n 120; }' EXIT

claim() { echo "== $1 ($(cut -d . -f 1 /proc/uptime) s)"; }
k() { kubectl --kubeconfig /var/lib/trueup/admin.kubeconfig -n shop "$@"; }
web_server() { grep -lx httpd /proc/[0-9]*/comm 2>/dev/null | cut -d / -f 3 | sort -n | head -n 1; }
page_answers() { busybox timeout 5 busybox wget -qO- http://127.0.0.1:30080 2>/dev/null | grep -q 'The shop is open'; }
node_is_back() { [ "$(trueup status -o json | tr -d ' \n' | grep -o '"name":"\(kube-proxy\|coredns\)","state":"ready"' | wc -l)" = 2 ]; }
eventually() {
    tries=150
    until "$@"; do
        [ $((tries -= 1)) -gt 0 ] || return 1
        sleep 2
    done
}

claim 'the package installs and starts nothing'
[ -e /sys/fs/cgroup/cgroup.controllers ]
dpkg -i /check/trueup.deb
[ "$(systemctl is-active trueup-node)" = inactive ]

claim "a pod answers, beside the system's own containerd"
cp -r /check/examples/manifests/. /check/examples/node/. /etc/trueup/manifests.d
echo 'node: {enabled: true}' >/etc/trueup/config.d/node.yaml
systemctl enable --now trueup-node trueup
systemctl is-active containerd
eventually page_answers
trueup status --wait 5m --healthy
before=$(web_server)
grep 'kubepods.slice' "/proc/$before/cgroup"

claim 'it outlives a restart of both units'
systemctl restart trueup trueup-node
page_answers
eventually node_is_back
[ "$(web_server)" = "$before" ]
eventually k exec deploy/web -- wget -qO- web.shop

claim 'a pod from before the restart can be replaced'
k delete pod --all --timeout 5m
eventually page_answers
[ "$(web_server)" != "$before" ]

claim 'a reset ends it'
journalctl -u trueup-node -o cat
systemctl stop trueup-node
page_answers
trueup node reset
[ -z "$(web_server)" ]
[ "$(grep -c trueup-node /proc/mounts)" = 0 ]
[ "$(iptables-save | grep -c 'KUBE\|trueup')" = 0 ]
systemctl is-active containerd
echo 'ALL CHECKS PASSED'

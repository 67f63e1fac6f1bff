#!/bin/sh
# Runs as root inside the guest that boot.sh starts.
set -eu
export SYSTEMD_PAGER=cat SYSTEMD_COLORS=0 NO_COLOR=1 HOME=/root
trap '[ $? = 0 ] || { trueup status --all; journalctl -u trueup -n 80; }' EXIT
manifests=/etc/trueup/manifests.d

claim() { echo "== $1 ($(cut -d . -f 1 /proc/uptime) s)"; }
unit() { systemctl show --value -p "$1" trueup; }
processes() { cat /sys/fs/cgroup/system.slice/trueup.service/cgroup.procs 2>/dev/null; }
converge() { trueup status --wait 5m; }
get() { kubectl --kubeconfig /var/lib/trueup/admin.kubeconfig get "$@"; }
config_map() { printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {value: "%s"}\n' "$1" "$2"; }

claim 'the package installs and starts nothing'
dpkg -i /check/trueup.deb
[ "$(unit ActiveState)" = inactive ]
systemd-analyze verify --man=no trueup.service

claim 'the control plane and every renderer work inside the sandbox'
cp -r /check/examples/manifests/. /check/examples/node/. $manifests
mkdir -p $manifests/built $manifests/chart/templates
config_map built kustomize >$manifests/built/map.yaml
config_map sealed sops >$manifests/built/sealed.yaml
sops encrypt -i --age "$(sed -n 's/.*public key: //p' /check/age.key)" --encrypted-regex '^data$' $manifests/built/sealed.yaml
echo 'resources: [map.yaml, sealed.yaml]' >$manifests/built/kustomization.yaml
printf 'apiVersion: v2\nname: chart\nversion: 1.0.0\n' >$manifests/chart/Chart.yaml
config_map chart '{{ .Release.Name }}' >$manifests/chart/templates/map.yaml
install -m 640 -g trueup /check/age.key /etc/trueup/age.key
echo 'sops: {ageKeyFile: age.key}' >>/etc/trueup/config.yaml
systemctl enable --now trueup
converge
[ "$(get configmap built sealed chart -o 'jsonpath={.items[*].data.value}')" = 'kustomize sops chart' ]

claim 'nothing runs as root, and systemd is kept informed'
[ "$(processes | wc -l)" -ge 5 ]
for pid in $(processes); do
    [ "$(stat -c %U "/proc/$pid")" = trueup ]
done
systemctl status -n 0 trueup
unit StatusText | grep 'objects applied'
journalctl -o cat TRUEUP_STACK=shop | grep Deployment/shop/web
systemctl reload trueup

claim 'the watchdog stays fed, and the controller-manager does its work'
sleep 125
[ "$(unit NRestarts)" = 0 ]
get -n shop replicaset -o name | grep web

claim 'the drop-in for attaching opens files that only root can read'
uid=$(get configmap site -o 'jsonpath={.metadata.uid}')
config_map private root >$manifests/private.yaml
chmod 600 $manifests/private.yaml
trueup sync | grep denied
install -D -m 644 /usr/share/trueup/attach.conf /etc/systemd/system/trueup.service.d/attach.conf

claim 'installing again restarts the daemon, and keeps config and data'
before=$(unit MainPID)
dpkg -i /check/trueup.deb
[ "$(unit MainPID)" != "$before" ]
converge
get configmap private
[ "$(get configmap site -o 'jsonpath={.metadata.uid}')" = "$uid" ]

claim 'removal stops it cleanly and deletes nothing'
dpkg -r trueup
[ -z "$(processes)" ]
[ -d /var/lib/trueup/etcd ]
grep -q ageKeyFile:.age.key /etc/trueup/config.yaml
journalctl -u trueup -o cat | grep -v 'created\|^$'
[ "$(journalctl -u trueup | grep -c 'Killing process\|Failed with result\|Watchdog timeout')" = 0 ]
echo 'ALL CHECKS PASSED'

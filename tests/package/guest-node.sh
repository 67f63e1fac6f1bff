#!/bin/sh
# Runs as root inside the guest that boot.sh starts: pods under the units, up to a shutdown, with cgroup v2 and no network.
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

claim 'it outlives a restart of every unit'
systemctl is-active trueup-shutdown
systemctl restart trueup trueup-node trueup-shutdown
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

claim 'a pod with no limits has a ceiling, and the kernel would spare the control plane'
cat >/etc/trueup/manifests.d/slow.yaml <<'END'
apiVersion: v1
kind: Pod
metadata: {name: slow, namespace: shop}
spec:
  terminationGracePeriodSeconds: 180
  volumes: [{name: diary, hostPath: {path: /check}}]
  containers:
  - name: main
    image: localhost/trueup/busybox:1
    volumeMounts: [{name: diary, mountPath: /check}]
    command:
    - sh
    - -c
    - |
      exec >>/check/diary 2>&1
      # That is longer than systemd waits for a unit by default. The apiserver answers plain HTTP with 400.
      trap 'echo stopping; sleep 100 || exit; wget -O- http://kubernetes.default.svc.cluster.local:443; echo saved; exit' TERM
      echo started
      while :; do sleep 1000 & wait; done
END
systemctl start trueup-node
eventually grep -qs started /check/diary
pod=$(k get pod slow -o 'jsonpath={.metadata.uid}' | tr - _)
pod=/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod$pod.slice
grep . "$pod/memory.max" "$pod/pids.max" /sys/fs/cgroup/kubepods.slice/memory.max
[ "$(cat "$pod/memory.max")" -lt "$(cat /sys/fs/cgroup/kubepods.slice/memory.max)" ]
[ "$(cat "$pod/pids.max")" != max ]
[ "$(cat "$(dirname "$(grep -lx kube-apiserver /proc/[0-9]*/comm 2>/dev/null)")/oom_score_adj")" -lt 0 ]

claim 'at the shutdown it gets its grace period, with DNS and the apiserver'
cat >/check/verdict.sh <<'END'
cat /check/diary
grep -q ' 400 ' /check/diary && [ "$(tail -n 1 /check/diary)" = saved ] && echo 'ALL CHECKS PASSED'
END
# The machine shuts down when this script ends, and this unit stops after trueup's.
systemd-run --remain-after-exit -p Before=trueup.service -p Before=trueup-node.service \
    -p 'ExecStop=/bin/sh -c "sh /check/verdict.sh >/dev/ttyS1"' true

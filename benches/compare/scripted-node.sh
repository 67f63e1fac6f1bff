#!/bin/sh
# The least that makes a node of the upstream programs, beside a daemon. Only for a test host.
# usage: scripted-node.sh STATE-DIR IMAGE-DIR
set -eu
[ "$(hostname)" = node1 ] || { echo "$0: a kubelet changes kernel settings, so this runs only on a test host" >&2 && exit 2; }
state=$1 images=$2
kubeconfig=$state/admin.kubeconfig
mkdir -p /run/node /etc/cni/net.d
cd /run/node

ip address add 10.44.0.1/32 dev lo
ip route add 10.96.0.0/12 dev lo src 10.44.0.1

cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/trueup/pause:1"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni"}
END
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "dataDir": "/run/node/ipam", "ranges": [[{"subnet": "10.42.0.0/24"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $state/pki/ca.crt}}
address: 10.44.0.1
clusterDNS: [10.44.0.1]
clusterDomain: cluster.local
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 200Mi, imagefs.available: 200Mi}
END
cat >kube-proxy.yaml <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $kubeconfig}
clusterCIDR: 10.42.0.0/24
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
END
cat >Corefile <<END
cluster.local in-addr.arpa {
  bind 10.44.0.1
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $kubeconfig trueup
  }
}
END

containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
for archive in "$images"/*.tar; do ctr -n k8s.io images import "$archive"; done
until [ -e "$kubeconfig" ]; do sleep 0.05; done
server=$(grep -o 'https://[0-9.:]*' "$kubeconfig")
until curl -fs --cacert "$state/pki/ca.crt" "$server/readyz"; do sleep 0.1; done
kubelet --config kubelet.yaml --kubeconfig "$kubeconfig" --node-ip 10.44.0.1 &
kube-proxy --config kube-proxy.yaml &
coredns &
wait

#!/bin/sh
# Installs, upgrades and removes the .deb with dpkg, and runs the main job from the installed paths.
# Needs root. It works on overlays in a mount namespace of its own, so the machine stays as it was.
set -eu

[ $# = 6 ] || { echo "usage: $0 OLDER.deb NEWER.deb PORT ETCD KUBE-APISERVER KUBECTL" >&2 && exit 2; }
if [ -z "${OVERLAYS-}" ]; then
    OVERLAYS=$(mktemp -d) && export OVERLAYS
    trap 'rmdir "$OVERLAYS"' EXIT
    unshare --mount --pid --fork --kill-child --mount-proc "$0" "$@"
    exit
fi
older=$1 newer=$2 port=$3
shift 3
examples=$(cd "$(dirname "$0")/../../examples/manifests" && pwd)

mount -t tmpfs -o mode=755 tmpfs "$OVERLAYS"
cp "$older" "$OVERLAYS/older.deb"
cp "$newer" "$OVERLAYS/newer.deb"
cp -r "$examples" "$OVERLAYS/examples"
mkdir "$OVERLAYS/bin"
cp "$@" "$OVERLAYS/bin"
for folder in etc usr var/lib var/log var/cache; do
    mkdir -p "$OVERLAYS/$folder/upper" "$OVERLAYS/$folder/work"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$OVERLAYS/$folder/upper,workdir=$OVERLAYS/$folder/work" overlay /$folder
done
# Hides the machine's systemd from the package's scripts.
mount -t tmpfs tmpfs /run
cd /
unset TRUEUP_CONFIG TRUEUP_STATE_DIR
PATH=$OVERLAYS/bin:/usr/sbin:/usr/bin:/sbin:/bin

# Runs the daemon as the unit does until it has converged, and prints the uid of one object.
main_job() {
    TRUEUP_CONFIG=/etc/trueup/config.yaml TRUEUP_STATE_DIR=/var/lib/trueup \
        setpriv --reuid trueup --regid trueup --clear-groups --no-new-privs /usr/bin/trueup run >&2 &
    trueup status --wait 90s >&2 || return
    kubectl --kubeconfig /var/lib/trueup/admin.kubeconfig --cache-dir "$OVERLAYS/cache" \
        get sensor boiler -o 'jsonpath={.metadata.uid}' || return
    kill $! && wait $!
}

dpkg --no-triggers -i "$OVERLAYS/older.deb"
systemd-analyze verify --man=no /usr/lib/systemd/system/trueup*.service
cp -r "$OVERLAYS/examples/." /etc/trueup/manifests.d
echo "controlPlane: {port: $port, controllerManager: {enabled: false}, scheduler: {enabled: false}}" >>/etc/trueup/config.yaml
first=$(main_job)
[ -n "$first" ]

dpkg --no-triggers -i "$OVERLAYS/newer.deb"
dpkg --no-triggers -r trueup
[ ! -e /usr/bin/trueup ]
dpkg --no-triggers -i "$OVERLAYS/newer.deb"
grep -q "port: $port," /etc/trueup/config.yaml
second=$(main_job)
[ "$second" = "$first" ]

dpkg --no-triggers -P trueup
[ -e /etc/trueup/manifests.d/site.yaml ]
[ -d /var/lib/trueup/etcd ]
[ -z "$(find /var/lib/trueup ! -user trueup)" ]
echo 'config and data were kept'

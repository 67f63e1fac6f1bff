#!/bin/sh
# Boots a Debian guest with no network in QEMU, and has it run one of the guest scripts on a .deb: the one check
# of the units under a real systemd. It takes minutes, so CI leaves it out.
# Needs root on amd64, debootstrap, e2fsprogs, qemu-system-x86, and on PATH the programs that it copies.
set -eu

[ $# -ge 2 ] || { echo "usage: $0 PACKAGE.deb WORK-DIR [guest-node.sh|guest-upgrade.sh]   (the guest's files are kept there)" >&2 && exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
deb=$1 work=$2 script=${3:-guest.sh}
guest=$work/root

if [ ! -e "$guest/vmlinuz" ]; then
    for_node=containerd,runc,containernetworking-plugins,catatonit,iptables,nftables,iproute2,busybox
    debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,udev,openssh-client,linux-image-cloud-amd64,$for_node bookworm "$guest"
fi

rm -rf "${guest:?}/check"
mkdir "$guest/check"
cp "$deb" "$guest/check/trueup.deb"
cp "$here/$script" "$guest/check/guest.sh"
cp -r "$here/../../examples" "$guest/check"
# Unpacking them from a bundled package would take the emulator longer than all the rest.
for name in etcd etcdctl kube-apiserver kube-controller-manager kube-scheduler kubectl kustomize helm sops \
    kubelet kube-proxy coredns; do
    install "$(command -v $name)" "$guest/usr/local/bin"
done
age-keygen -o "$guest/check/age.key" 2>/dev/null
cat >"$guest/etc/systemd/system/check.service" <<END
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStart=/bin/sh /check/guest.sh
StandardOutput=tty
TTYPath=/dev/ttyS1
END

units='systemd.unit=check.service systemd.journald.forward_to_console'
rm -f "$work/disk.img"
mke2fs -q -t ext4 -d "$guest" "$work/disk.img" 6G
# The guest's clock counts instructions, or on a slow host the apiserver misses its own start deadlines.
timeout 3600 qemu-system-x86_64 -accel tcg -icount shift=0,sleep=off -rtc clock=vm -cpu Nehalem -m 3G \
    -nic none -display none -no-reboot \
    -drive "file=$work/disk.img,format=raw,if=virtio,cache=unsafe" \
    -kernel "$guest/vmlinuz" -initrd "$guest/initrd.img" \
    -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off $units" \
    -serial "file:$work/console.log" -serial "file:$work/check.log"
rm "$work/disk.img"
cat "$work/check.log"
grep -q '^ALL CHECKS PASSED' "$work/check.log"

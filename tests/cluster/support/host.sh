#!/bin/sh
# A throwaway host, where a whole node can run and leave no trace. It has its own network (node1, 192.0.2.10, no way
# out), processes, mounts, host name and cgroups. It guards against accidents, not against a privileged pod.
#
#   host.sh boot DISK COMMAND...   runs the command there, and kills all that is left when it ends
#   host.sh enter PID COMMAND...   runs another command on the host of that process
#
# /var/lib, /var/log, /opt and changes to /etc and /usr/libexec are kept in the folder DISK, which must not be on
# overlayfs. So a second boot with the same DISK is a reboot. Needs root, cgroup v1, util-linux and iproute2.
set -eu

# Prints "OPTIONS FOLDER PATH" for each cgroup hierarchy of a process.
hierarchies() {
    while IFS=: read -r _ names path; do
        names=${names:-unified}
        echo "$names ${names#name=} ${path%/}"
    done <"/proc/$1/cgroup"
}

# A new namespace has a copy of every mount, which would keep other tests from taking their disks away.
drop_other_tests_disks() {
    awk '$1 ~ "^/dev/loop" && $2 ~ "/trueup-" {print $2}' /proc/self/mounts | while read -r folder; do
        [ "$folder" = "$1/var" ] || umount --lazy "$folder" || true
    done
}

mount_disk() {
    for dir in var/lib var/log opt; do
        mkdir -p "$1/$dir"
        mount --bind "$1/$dir" "/$dir"
    done
    for dir in etc usr/libexec; do
        mkdir -p "$1/$dir" "$1/.work/$dir"
        mount -t overlay -o "lowerdir=/$dir,upperdir=$1/$dir,workdir=$1/.work/$dir" overlay "/$dir"
    done
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
}

# Mounted from inside the cgroup namespace, each hierarchy shows our subtree as its root.
mount_cgroups() {
    umount -R /sys
    mount -t sysfs sysfs /sys
    mount -o remount,bind,ro /sys
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    hierarchies self | while read -r options folder _; do
        mkdir "/sys/fs/cgroup/$folder"
        case $options in
        unified) mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
        name=*) mount -t cgroup -o "none,$options" cgroup "/sys/fs/cgroup/$folder" ;;
        *) mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/$folder" ;;
        esac
    done
}

# Only net.* belongs to this host. The kubelet insists on writing six other settings, so it gets copies.
shield_kernel_settings() {
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        mkdir -p "/run/sysctl/${key%/*}"
        cat "/proc/sys/$key" >"/run/sysctl/$key"
        mount --bind "/run/sysctl/$key" "/proc/sys/$key"
    done
}

set_up_network() {
    hostname node1
    rm -f /etc/hosts /etc/resolv.conf
    printf '127.0.0.1 localhost\n192.0.2.10 node1\n' >/etc/hosts
    : >/etc/resolv.conf
    # Both ends of the pair stay in here: not every kernel has dummy links.
    ip link add eth0 type veth peer name wire0
    ip address add 192.0.2.10/24 dev eth0
    for link in lo eth0 wire0; do ip link set "$link" up; done
}

# This shell stays process 1, and reaps the containers' shims.
init() {
    drop_other_tests_disks "$1"
    mount_disk "$1"
    shift
    mount_cgroups
    shield_kernel_settings
    # As under systemd. The namespace began private, so nothing propagates out.
    mount --make-rshared /
    set_up_network
    "$@"
}

clean_up() {
    trap '' INT TERM HUP
    # unshare takes process 1 with it, and the kernel then kills the rest.
    [ -z "$host" ] || { kill -KILL "$host" && wait "$host"; } 2>/dev/null || true
    for group in $groups; do
        tries=300
        while [ -d "$group" ] && ! find "$group" -depth -type d -exec rmdir {} + 2>/dev/null; do
            [ $((tries -= 1)) -gt 0 ] || { echo "$0: cannot remove $group" >&2 && break; }
            sleep 0.1
        done
    done
}

boot() {
    if [ "$(id -u)" != 0 ] || [ ! -d /sys/fs/cgroup/memory ]; then
        echo "$0: needs root and cgroup v1" >&2 && exit 2
    fi
    host=''
    # Below our own cgroups, so that their limits still hold.
    groups=$(hierarchies self | while read -r _ folder path; do echo "/sys/fs/cgroup/$folder$path/trueup-test-$$"; done)
    trap clean_up EXIT
    trap 'exit 143' INT TERM HUP
    for group in $groups; do
        mkdir "$group"
        for file in cpuset.cpus cpuset.mems; do
            [ ! -e "$group/$file" ] || cat "$group/../$file" >"$group/$file"
        done
    done
    exec 3<&0
    (
        for group in $groups; do echo 0 >"$group/cgroup.procs"; done
        exec unshare --net --mount --uts --ipc --cgroup --pid --kill-child --mount-proc sh "$0" init "$@" <&3 3<&-
    ) &
    host=$!
    status=0
    wait "$host" || status=$?
    host=''
    exit "$status"
}

enter() {
    target=$1 && shift
    # A process id that has since gone to another process must not put a node on the real machine.
    grep -q ':memory:.*/trueup-test-' "/proc/$target/cgroup" || { echo "$0: $target is on no test host" >&2 && exit 2; }
    hierarchies "$target" | while read -r _ folder path; do
        echo $$ >"/sys/fs/cgroup/$folder$path/cgroup.procs"
    done
    exec nsenter --target "$target" --net --mount --uts --ipc --cgroup --pid --wdns="$PWD" "$@"
}

unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
case ${1-}:$$ in
boot:* | enter:* | init:1) "$@" ;;
*) echo "usage: $0 boot DISK COMMAND... | enter PID COMMAND..." >&2 && exit 2 ;;
esac

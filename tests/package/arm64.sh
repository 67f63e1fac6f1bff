#!/bin/sh
# Builds trueup for arm64 on an x86-64 machine, and tests it under QEMU's user mode. The programs that trueup starts,
# such as the apiserver, are this machine's own. Needs what `packaging/build.sh --arch arm64` needs, and Linux 6.7.
# Arguments choose among the steps `package`, `unit` and `converge`. It takes an hour, so CI leaves it out.
set -eu
cd "$(dirname "$0")/../.."

target=aarch64-unknown-linux-gnu
work=$PWD/target/arm64

fail() { echo "$0: $*" >&2 && exit 1; }

# Builds the .deb, and unpacks it.
package() {
    rm -rf "$work/packages" "$work/tree"
    packaging/build.sh --arch arm64 --out "$work/packages"
    deb=$(echo "$work"/packages/*.deb)
    [ "$(dpkg-deb --field "$deb" Architecture)" = arm64 ] || fail "$deb is not for arm64"
    dpkg-deb --field "$deb" Depends | grep -q 'libc6 (>= 2\.' || fail "$deb names no version of glibc"
    dpkg-deb --extract "$deb" "$work/tree"
    readelf --file-header "$work/tree/usr/bin/trueup" | grep -q AArch64 || fail "its trueup is not for arm64"
    for file in etc/trueup/config.yaml usr/lib/systemd/system/trueup.service usr/lib/systemd/system/trueup-node.service; do
        [ -s "$work/tree/$file" ] || fail "it lacks $file"
    done
    # The emulated binary has printed these.
    zgrep -q '^\.TH' "$work/tree/usr/share/man/man1/trueup.1.gz" || fail "it lacks the manual page"
    grep -q rollback "$work/tree/usr/share/bash-completion/completions/trueup" || fail "it lacks completions"
}

unit() {
    set -- --locked --bin trueup --target $target --target-dir "$work/unit"
    if [ ! -d "$(rustc --print sysroot)/lib/rustlib/$target" ]; then
        export RUSTC_BOOTSTRAP=1
        set -- "$@" -Zbuild-std=std,panic_unwind
    fi
    CC_aarch64_unknown_linux_gnu=aarch64-linux-gnu-gcc emulated cargo test "$@" \
        --config "target.$target.linker='aarch64-linux-gnu-gcc'"
}

# The packaged trueup against a real apiserver.
converge() {
    TRUEUP_TEST_BINARY=$work/tree/usr/bin/trueup emulated cargo test --locked --test cluster -- \
        convergence:: pruning:: kustomize:: sops:: tutorial::
}

# Runs a command under which arm64 programs start in QEMU. The rule for that holds only in a new user namespace.
emulated() {
    # shellcheck disable=SC2016
    QEMU_LD_PREFIX=/usr/aarch64-linux-gnu unshare --map-root-user --mount sh -euc '
        mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
        cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
        exec unshare --map-user=1000 --map-group=1000 "$@"' sh "$@"
}

[ $# -gt 0 ] || set -- package unit converge
for step; do
    "$step"
done

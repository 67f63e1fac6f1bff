#!/bin/sh
# Builds the .deb, and the .rpm if there is an rpmbuild. Needs dpkg-deb and objdump.
set -eu
umask 022

usage() {
    cat >&2 <<END
usage: $0 [options]
  --arch ARCH       amd64 or arm64 (default: this machine's)
  --bundle          include etcd, Kubernetes, CoreDNS and the renderers, for nodes with no network
  --bundle-from DIR the same, with the programs in DIR
  --binary FILE     package this trueup and do not build one
  --release N       the packages' release number (default 1)
  --out DIR         where they go (default target/packages)
END
    exit 2
}

root=$(cd "$(dirname "$0")/.." && pwd)
arch='' binary='' bundle='' programs='' release=1 out=$root/target/packages
while [ $# -gt 0 ]; do
    case $1 in
    --bundle) bundle=yes && shift && continue ;;
    --bundle-from) bundle=yes programs=${2-} ;;
    --arch) arch=${2-} ;;
    --binary) binary=${2-} ;;
    --release) release=${2-} ;;
    --out) out=${2-} ;;
    *) usage ;;
    esac
    [ -n "${2-}" ] || usage
    shift 2
done

fail() { echo "$0: $*" >&2 && exit 1; }

# need PROGRAM DEBIAN-PACKAGES
need() { command -v "$1" >/dev/null || fail "$1 is missing; on Debian, install $2"; }

need dpkg-deb dpkg
need objdump binutils
own_arch=$(dpkg --print-architecture)
case ${arch:=$own_arch} in
amd64) processor=x86_64 elf_machine=62 ;;
arm64) processor=aarch64 elf_machine=183 ;;
"$own_arch") processor=$(uname -m) elf_machine='' ;;
*) usage ;;
esac
# The man page and the completions come from the binary, so one for another processor runs under QEMU.
emulator=''
if [ "$arch" != "$own_arch" ]; then
    need "qemu-$processor-static" qemu-user-static
    emulator="qemu-$processor-static -L /usr/$processor-linux-gnu"
    [ -z "$bundle" ] || [ -n "$programs" ] || fail "--bundle finds only this machine's programs; use --bundle-from"
fi

# Refuses a program for another processor. A script passes.
check_processor() {
    [ -n "$elf_machine" ] && [ "$(head -c 4 "$1" | tail -c 3)" = ELF ] || return 0
    [ "$(od -A n -t u1 -j 18 -N 1 "$1")" -eq "$elf_machine" ] || fail "$1 is not built for $arch"
}

build_binary() {
    set -- --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$root/target"
    binary=$root/target/release/trueup
    if [ -n "$emulator" ]; then
        target=$processor-unknown-linux-gnu compiler=$processor-linux-gnu-gcc
        need "$compiler" "crossbuild-essential-$arch"
        set -- "$@" --target "$target" --config "target.$target.linker='$compiler'"
        export "CC_${processor}_unknown_linux_gnu=$compiler"
        binary=$root/target/$target/release/trueup
        # A Rust that rustup did not install may have only the source of that standard library.
        sysroot=$(rustc --print sysroot)
        if [ ! -d "$sysroot/lib/rustlib/$target" ]; then
            [ -d "$sysroot/lib/rustlib/src" ] || fail "Rust cannot build for $arch; run: rustup target add $target"
            export RUSTC_BOOTSTRAP=1
            set -- "$@" -Zbuild-std=std,panic_unwind
        fi
    fi
    cargo build "$@"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree
[ -n "$binary" ] || build_binary
check_processor "$binary"

# Runs a program of the package.
run() { $emulator "$@"; }

# put SOURCE DESTINATION [MODE]
put() { install -D -m "${3:-644}" "$1" "$tree/$2"; }

# generate DESTINATION ARGUMENTS...
generate() {
    destination=$1 && shift
    run "$tree/usr/bin/trueup" "$@" >"$work/generated"
    put "$work/generated" "$destination"
}

lay_out() {
    put "$binary" usr/bin/trueup 755
    for unit in "$root"/systemd/*.service; do put "$unit" "usr/lib/systemd/system/${unit##*/}"; done
    put "$root/systemd/cri-containerd-.scope.d/trueup.conf" usr/lib/systemd/system/cri-containerd-.scope.d/trueup.conf
    put "$root/systemd/trueup.sysusers" usr/lib/sysusers.d/trueup.conf
    put "$root/config/config.yaml" etc/trueup/config.yaml
    mkdir -p "$tree/etc/trueup/config.d" "$tree/etc/trueup/images" "$tree/usr/lib/trueup/manifests.d" "$tree/usr/lib/trueup/images"
    generate usr/share/man/man1/trueup.1 man
    gzip -9n "$tree/usr/share/man/man1/trueup.1"
    generate usr/share/bash-completion/completions/trueup completions bash
    generate usr/share/zsh/vendor-completions/_trueup completions zsh
    generate usr/share/fish/vendor_completions.d/trueup.fish completions fish
    put "$root/LICENSE" usr/share/doc/trueup/copyright
    for page in "$root"/docs/*.md "$root"/docs/*/*.md; do put "$page" "usr/share/doc/trueup/${page#"$root"/docs/}"; done
    # Not under doc, which small images leave out.
    put "$root/systemd/attach.conf" usr/share/trueup/attach.conf
    put "$root/config/alerts.yaml" usr/share/trueup/alerts.yaml
    for file in "$root"/examples/addons/*/*; do put "$file" "usr/share/trueup/${file#"$root"/examples/}"; done
}

add_programs() {
    if [ -z "$programs" ]; then
        echo 'node: {dataDir: node}' >"$work/setup.yaml"
        "$tree/usr/bin/trueup" setup --node --config "$work/setup.yaml" --state-dir "$work/setup"
        programs=$work/setup/bin:$work/node/bin:$PATH
    fi
    for name in etcd etcdctl kube-apiserver kube-controller-manager kube-scheduler kubectl kustomize helm sops; do
        found=$(PATH=$programs command -v $name) || { echo "$0: there is no $name to bundle" >&2 && exit 1; }
        put "$found" usr/lib/trueup/bin/$name 755
    done
    for file in "$tree"/usr/lib/trueup/bin/*; do check_processor "$file"; done
    case $(ETCD_UNSUPPORTED_ARCH=$arch run "$tree/usr/lib/trueup/bin/etcd" --version) in
    *'etcd Version: 3.'[0-4].*) echo "$0: bundle etcd 3.5.10 or later, which keeps every write through a power cut" >&2 && exit 1 ;;
    esac
    for name in kubelet kube-proxy coredns; do
        found=$(PATH=$programs command -v $name) || { echo "$0: no $name is bundled, so the node needs one" >&2 && continue; }
        check_processor "$found"
        put "$found" usr/lib/trueup/bin/$name 755
    done
    put "$root/packaging/bundled.yaml" etc/trueup/config.d/00-bundled.yaml
}

# hook NAME LAST-LINE: the shared steps, followed by the line that picks among them.
hook() {
    { cat "$root/packaging/hooks.sh" && echo "$2"; } >"$work/$1"
    chmod 755 "$work/$1"
}

# shellcheck disable=SC2016
build_rpm() {
    hook post 'installed'
    hook preun '[ "$1" != 0 ] || removing'
    hook postun 'reload_units'
    rpmbuild -bb --quiet --target "$processor" "$root/packaging/trueup.spec" --define "_topdir $work/rpm" --define "_rpmdir $out" \
        --define "_dbpath $work/rpmdb" --define "work $work" --define "v $version" --define "r $release" >/dev/null
}

# shellcheck disable=SC2016
build_deb() {
    hook postinst '[ "$1" != configure ] || installed'
    hook prerm '[ "$1" != remove ] || removing'
    hook postrm 'reload_units'
    mkdir "$tree/DEBIAN"
    mv "$work/postinst" "$work/prerm" "$work/postrm" "$tree/DEBIAN"
    echo /etc/trueup/config.yaml >"$tree/DEBIAN/conffiles"
    glibc=$(objdump -p "$binary" | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1)
    cat >"$tree/DEBIAN/control" <<END
Package: trueup
Version: $version-$release
Architecture: $arch
Maintainer: ${DEBFULLNAME:-trueup} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$tree" | cut -f 1)
Depends: systemd${glibc:+, libc6 (>= $glibc), libgcc-s1}
Recommends: ca-certificates, git, openssh-client, containerd (>= 1.6) | containerd.io, runc, containernetworking-plugins, catatonit, iptables, nftables, iproute2, kmod
Suggests: busybox | busybox-static, restic
Section: admin
Priority: optional
Description: Keeps a Kubernetes edge node equal to a directory of manifests
 A daemon that applies, repairs and prunes the objects that the files declare,
 on its own embedded control plane or beside k3s or MicroShift.
END
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$out" >/dev/null
}

mkdir -p "$out"
out=$(cd "$out" && pwd)
lay_out
version=$(run "$tree/usr/bin/trueup" --version | cut -d ' ' -f 2)
if [ -n "$bundle" ]; then
    add_programs
    release=$release+bundled
fi
if command -v rpmbuild >/dev/null; then
    build_rpm
else
    echo "$0: no .rpm is built, since rpmbuild is missing" >&2
fi
build_deb
for package in "$out/trueup-$version-$release.$processor.rpm" "$out/trueup_$version-${release}_$arch.deb"; do
    [ ! -e "$package" ] || echo "$package"
done

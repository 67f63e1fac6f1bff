# Packs the tree that build.sh has laid out.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: trueup
Version: %{v}
Release: %{r}
Summary: Keeps a Kubernetes edge node equal to a directory of manifests
License: Apache-2.0
Requires: systemd
Requires(post): systemd, coreutils
Recommends: ca-certificates, git-core, openssh-clients
# For the node. Beside k3s or MicroShift, none of them is needed.
Recommends: (containerd >= 1.6 or containerd.io), runc, containernetworking-plugins, catatonit, iptables-nft, nftables, iproute, util-linux, kmod, container-selinux
# From RHEL 10 on, this has the modules for iptables and br_netfilter.
Recommends: kernel-modules-extra
Suggests: busybox, restic

%description
A daemon that applies, repairs and prunes the objects that the files declare,
on its own embedded control plane or beside k3s or MicroShift.

%install
cp -a "%{work}/tree/." "%{buildroot}"
mv "%{buildroot}/usr/share/zsh/vendor-completions" "%{buildroot}/usr/share/zsh/site-functions"

%post -f %{work}/post

%preun -f %{work}/preun

%postun -f %{work}/postun

%files
%dir /etc/trueup
%config(noreplace) /etc/trueup/config.yaml
/etc/trueup/config.d
%dir /etc/trueup/images
/usr/bin/trueup
/usr/lib/trueup
/usr/lib/systemd/system/trueup.service
/usr/lib/systemd/system/trueup-node.service
/usr/lib/systemd/system/trueup-shutdown.service
/usr/lib/systemd/system/cri-containerd-.scope.d
/usr/lib/sysusers.d/trueup.conf
/usr/share/bash-completion/completions/trueup
/usr/share/fish/vendor_completions.d/trueup.fish
/usr/share/zsh/site-functions/_trueup
/usr/share/trueup
%doc /usr/share/doc/trueup
%doc /usr/share/man/man1/trueup.1.gz

#!/bin/sh
# The workstation and the servers that the pages name. They run on the test host, and keep their files in the
# working directory, which outlasts the box.
#
#   office.sh open    makes their users and keys, and the empty repository
#   office.sh serve   runs the servers until the host ends
set -eu
grep -q "^192.0.2.10 node1$" /etc/hosts || { echo "$0: this is no test host" >&2 && exit 2; }
here=$PWD

add_user() {
    echo "$1:*:$2:$2::$here/$1:/bin/sh" >>/etc/passwd
    echo "$1:x:$2:" >>/etc/group
    chown -R "$2:$2" "$1"
}

open() {
    mkdir -p logins srv/www mnt/usb office/.ssh
    ssh-keygen -q -t ed25519 -N '' -f host-key
    ssh-keygen -q -t ed25519 -N '' -f office/.ssh/id_ed25519
    echo "*.example.com $(cat host-key.pub)" >office/.ssh/known_hosts
    for user in git office root; do cp office/.ssh/id_ed25519.pub logins/$user; done
    printf '[user]\nname = office\nemail = office@example.test\n' >office/.gitconfig
    git init -q --bare -b stable git/shops/fleet.git
    add_user office 4243
    add_user git 4244
    chown office srv/www
}

serve() {
    printf '127.0.0.2 %s.example.com\n' git oslo files >>/etc/hosts
    echo '127.0.0.3 push.example.com' >>/etc/hosts
    mount --bind srv /srv
    mount --bind mnt /mnt
    mkdir /run/sshd
    /usr/sbin/sshd -f /dev/null -h "$here/host-key" -o ListenAddress=127.0.0.2 -o StrictModes=no \
        -o "AuthorizedKeysFile=$here/logins/%u" -o 'Subsystem=sftp internal-sftp'
    busybox httpd -p 127.0.0.2:80 -h /srv/www
    exec prometheus-pushgateway --web.listen-address=127.0.0.3:80 --log.level=warn \
        --persistence.file="$here/pushed" --push.disable-consistency-check
}

"$@"

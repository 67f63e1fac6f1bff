#!/bin/sh
# Runs as root inside the guest that boot.sh starts: the package upgrades itself from a bundle, and goes back.
set -eu
export SYSTEMD_PAGER=cat SYSTEMD_COLORS=0 NO_COLOR=1 HOME=/root
trap '[ $? = 0 ] || { trueup status --all; journalctl -u trueup -n 80; }' EXIT
cd /check

claim() { echo "== $1 ($(cut -d . -f 1 /proc/uptime) s)"; }
unit() { systemctl show --value -p "$1" trueup; }
runs() { cmp "/proc/$(unit MainPID)/exe" "$1"; }

# ship SERIAL FOLDER
ship() {
    trueup bundle create --dir files --programs "$2" --serial "$1" --sign-key key /srv/next.tar
    chmod a+r /srv/next.tar
    mv /srv/next.tar /srv/site.tar
}

# Waits until the status has all of these words.
hear() {
    for _ in $(seq 200); do
        status=$(trueup status -o json 2>/dev/null | tr -d ' \n') || true
        missing=
        for words; do
            case $status in *"$words"*) ;; *) missing=yes ;; esac
        done
        [ -n "$missing" ] || return 0
        sleep 3
    done
    return 1
}

# faulty FOLDER COMMAND: a release that tells its version, and otherwise runs the command.
faulty() {
    mkdir "$1"
    # shellcheck disable=SC2016
    printf '#!/bin/sh\n[ "$1" = --version ] || %s\necho "%s"\n' "$2" "$(trueup --version)" >"$1/trueup"
    chmod 755 "$1/trueup"
}

claim 'the package runs'
dpkg -i trueup.deb
ssh-keygen -q -t ed25519 -N '' -f key
echo "release $(cat key.pub)" >/etc/trueup/signers
mkdir files good
echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: site}}' >files/site.yaml
trueup bundle create --dir files --serial 1 --sign-key key /srv/site.tar
chmod a+r /srv/site.tar /etc/trueup/signers
cat >/etc/trueup/config.d/site.yaml <<END
sources: [{name: site, bundle: {path: /srv/site.tar}, verify: {allowedSigners: /etc/trueup/signers}, upgrades: true, interval: 5s}]
controlPlane: {controllerManager: {enabled: false}, scheduler: {enabled: false}}
END
systemctl enable --now trueup
trueup status --wait 5m --healthy
pid=$(unit MainPID)

claim 'a release that crashes at once is undone'
faulty crashing 'exit 101'
ship 2 crashing
hear '"state":"rolledBack"' exitstatus:101 '"running":true'
runs /usr/bin/trueup

claim 'a good one passes its trial inside the sandbox'
{ cat /usr/bin/trueup && echo another build; } >good/trueup
chmod 755 good/trueup
ship 3 good
hear '"state":"done"' '"healthy":true'
runs good/trueup

claim 'one that hangs gives way to the good one, before the watchdog ends the unit'
faulty hanging 'sleep 3600'
ship 4 hanging
hear '"state":"rolledBack"' ithung '"running":true'
runs good/trueup
sleep 125
[ "$(unit MainPID)" = "$pid" ]
[ "$(unit ActiveState)" = active ]

claim 'a later package takes over again'
dpkg-deb --raw-extract trueup.deb later
echo a later build >>later/usr/bin/trueup
sed -i 's/^Version: .*/&+later/' later/DEBIAN/control
dpkg-deb --build -Znone later later.deb
dpkg -i later.deb
trueup status --wait 5m --running
runs later/usr/bin/trueup
[ "$(journalctl -u trueup | grep -c 'Killing process\|Failed with result\|Watchdog timeout')" = 0 ]
echo 'ALL CHECKS PASSED'

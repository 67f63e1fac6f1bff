#!/bin/sh
# Publishes what the box of a release's fixture follows, on its test host. Private keys stay in the working directory.
set -eu
centre=/var/lib/centre
export HOME="$PWD" COSIGN_PASSWORD='' TRUEUP_CONFIG=/dev/null

map() {
    printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: default}\ndata: {value: "%s"}\n' "$1" "$2"
}

publish_chart() {
    mkdir -p web/templates
    echo '{apiVersion: v2, name: web, version: 1.2.3}' >web/Chart.yaml
    map chart '{{ .Chart.Version }}' >web/templates/map.yaml
    helm package web -d charts
    helm repo index charts
    busybox httpd -p 127.0.0.1:8000 -h charts
}

commit() {
    git -C work add -A
    git -C work -c user.name=release -c user.email=release@example.test -c gpg.format=ssh \
        -c user.signingKey="$PWD/key" commit -qS -m release
}

# shellcheck disable=SC2016 # trueup expands it
publish_commits() {
    git init -q -b main work
    mkdir work/git work/db work/chart
    echo 'substitute: true' >work/git/trueup.yaml
    map git '${NODE_NAME}' >work/git/map.yaml
    commit
    git -C work rev-parse HEAD >$centre/first-commit
    cp db.json service.json work/db
    echo 'helm: {repository: "http://127.0.0.1:8000", chart: web, version: 1.2.3}' >work/chart/trueup.yaml
    commit
    git clone -q --bare --template= work $centre/fleet.git
}

# Its one layer holds a line of text.
make_image() {
    echo 'Keep the door shut.' >notes.txt
    tar -cf layer.tar notes.txt
    printf '{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
        "$(sha256sum layer.tar | cut -d ' ' -f 1)" >image.json
    echo '[{"Config":"image.json","RepoTags":["localhost/notes:1"],"Layers":["layer.tar"]}]' >manifest.json
    tar -cf notes.tar manifest.json image.json layer.tar
}

publish_bundles() {
    mkdir files
    for serial in 1 2 3; do
        map stick $serial >files/stick.yaml
        trueup bundle create --dir files --image notes.tar --serial $serial --sign-key key $centre/bundle-$serial.tar
    done
    mv $centre/bundle-2.tar $centre/stick.tar
}

publish_artifact() {
    echo "{version: 0.1, storage: {inmemory: {}}, http: {addr: '127.0.0.1:5000'}}" >registry.yaml
    docker-registry serve registry.yaml >registry.log 2>&1 &
    curl -s --retry 30 --retry-connrefused --retry-delay 1 http://127.0.0.1:5000/v2/
    map oci 1 >oci.yaml
    oras push --plain-http 127.0.0.1:5000/fleet:stable oci.yaml
    cosign generate-key-pair
    cp cosign.pub $centre
    cosign sign -y --use-signing-config=false --tlog-upload=false --allow-http-registry --key cosign.key \
        "127.0.0.1:5000/fleet@$(oras resolve --plain-http 127.0.0.1:5000/fleet:stable)"
}

mkdir $centre
ssh-keygen -q -t ed25519 -N '' -C release -f key
echo "release $(cat key.pub)" >$centre/signers
publish_chart
publish_commits
make_image
publish_bundles
publish_artifact
chown -R trueup: $centre

## The settings of trueup. Every line shows its default; remove the single # to change one.
## Files in config.d/*.yaml follow in name order: maps merge and lists replace.
## Edits take effect at once unless marked (restart). `trueup config` prints the result.

## The owner name. Daemons that share a cluster and not their files each need their own. (restart)
#name: default

## Each file or folder in these is a stack. A later directory's stack replaces its namesake.
#directories: [/usr/lib/trueup/manifests.d, /etc/trueup/manifests.d]

## The systemd unit overrides this with TRUEUP_STATE_DIR. (restart)
#stateDir: /var/lib/trueup

## Attach to this cluster and start no control plane. (restart)
#kubeconfig: null

## Changes are seen by events; the resync covers lost ones.
#resyncInterval: 5m

#prune:
#  enabled: true
#  ## How long an object stays after its declaration is gone.
#  delay: 30s
#  ## Tokens from `trueup prune`, which approve held deletions.
#  approve: []
#  ## With hold, removing a whole stack of five or more objects waits for approval.
#  wholeStacks: prune
#  ## With prune, objects that existed before trueup are pruned like the rest.
#  adopted: hold

## Fields that someone added with kubectl: report or revert.
#handEdits: report

## Values for ${NAME} in stacks that turn `substitute` on.
#vars: {}

## Where manifests are fetched from. They lie below `directories`. For example:
##   [{name: fleet, git: {url: "https://git.example.com/fleet.git", branch: stable}, paths: [common]}]
#sources: []

## Credentials for `helm.repository`, each as {url, credentialsFile, authFile, caFile, plainHttp}.
#helmRepositories: []

## When a new revision may go out, in local time, each as {days: [Sat, Sun], from: "02:00", to: "04:00"}.
#windows: []

## Sends the status home, on every change and as a heartbeat.
#report:
#  url: null
#  ## Or pushgateway.
#  format: json
#  interval: 15m
#  tokenFile: null
#  caFile: null
#  ## Such as site and ring. Values may use variables.
#  labels: {}
#  ## Whether a crashed container's last lines go into the JSON report.
#  logs: false

## Saves the keys, etcd and the node's volumes with restic.
#backup:
#  ## A folder, or an address such as sftp:user@host:/box.
#  repository: null
#  passwordFile: null
#  ## Lines of NAME=VALUE for restic, such as its server's credentials.
#  environmentFile: null
#  interval: 24h
#  keep: 14

#sops:
#  ageKeyFile: null

#metrics:
#  ## For example 127.0.0.1:9464, serving /metrics, /healthz and /readyz.
#  listen: null

## Several daemons of one name on one cluster, with one writing at a time. (restart)
#leaderElection:
#  enabled: false

## etcd, the Kubernetes servers, kustomize, helm and sops.
#programs:
#  ## Searched before PATH and the state directory.
#  binDir: null
#  ## Install those that are missing.
#  install: true

## The embedded control plane. Unused when kubeconfig is set.
#controlPlane:
#  ## (restart)
#  bindAddress: 127.0.0.1
#  ## (restart)
#  port: 6443
#  ## More names and addresses for the apiserver's certificate.
#  subjectAltNames: []
#  ## Raising it ends every kubeconfig that was printed before.
#  credentialsSerial: 0
#  ## Or small: less memory for the control plane and the node, and more CPU time.
#  footprint: normal
#  ## With servers, that etcd cluster replaces the embedded one. (restart)
#  etcd: {servers: [], caFile: null, certFile: null, keyFile: null}
#  controllerManager: {enabled: true}
#  scheduler: {enabled: true}
#  ## Each as --flag=value.
#  extraArgs: {etcd: [], apiserver: [], controllerManager: [], scheduler: []}

## Runs pods on this machine, together with trueup-node.service.
#node:
#  ## This and the next four: (restart) of both units.
#  enabled: false
#  ## null: the host name at the first start.
#  name: null
#  ## null: the first of podCidr, which works with no network.
#  address: null
#  podCidr: 10.213.0.0/24
#  ## The links on which published ports answer, such as eth0 or wlan*. Empty: all.
#  publishOn: []
#  ## null: the least of the machine's links.
#  mtu: null
#  dataDir: /var/lib/trueup-node
#  ## Image archives in these are imported.
#  imageDirs: [/usr/lib/trueup/images, /etc/trueup/images]
#  registries:
#    ## For example {docker.io: ["https://mirror.plant.example"]}.
#    mirrors: {}
#    ## Docker's config.json.
#    authFile: null
#    caFile: null
#  ## Gives LoadBalancer Services this machine's addresses.
#  loadBalancer: {enabled: true}
#  ## Each as --flag=value.
#  extraArgs: {kubelet: []}

#components:
#  ## OpenShift's default security context constraints. Off by default when kubeconfig is set.
#  defaultSccs:
#    enabled: true
#    ## none, warn (name the workloads that would be refused) or enforce.
#    enforcement: none
#    exemptNamespaces: [default, kube-public, kube-system, openshift, openshift-infra, openshift-node]
#  ## The audit policy and admission configuration. Off by default when kubeconfig is set.
#  apiserverConfig:
#    enabled: true
#    namespace: kube-system
#    prefix: trueup
#    auditPolicyFile: null
#    validatingWebhookKubeconfig: null
#    mutatingWebhookKubeconfig: null
#  ## Suspends the static tokens of service accounts that turn automount off.
#  tokenInvalidator:
#    enabled: false
#  ## The Job that opens AWS security groups for Calico.
#  awsSecurityGroups:
#    enabled: false
#    namespace: tigera-operator
#    registry: null
#    imagePath: null
#    imagePrefix: null
#    version: null
#    ## Each as {image, digest}.
#    imageSet: []
#    pullSecrets: []
#  ## The RBAC of the Containerized Data Importer's controller.
#  cdiRbac:
#    enabled: false
#    namespace: cdi

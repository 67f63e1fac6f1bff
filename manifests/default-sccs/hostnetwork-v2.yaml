# restricted-v2 with the host's network and ports.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: hostnetwork-v2
priority: null
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostDirVolumePlugin: false
allowHostNetwork: true
allowHostPorts: true
allowHostPID: false
allowHostIPC: false
readOnlyRootFilesystem: false
runAsUser: {type: MustRunAsRange}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: MustRunAs}
supplementalGroups: {type: MustRunAs}
allowedCapabilities: [NET_BIND_SERVICE]
defaultAddCapabilities: null
requiredDropCapabilities: [ALL]
seccompProfiles: [runtime/default]
volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, persistentVolumeClaim, projected, secret]
users: []
groups: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:openshift:scc:hostnetwork-v2
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]

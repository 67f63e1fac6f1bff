# No limits.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: privileged
priority: null
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostNetwork: true
allowHostPorts: true
allowHostPID: true
allowHostIPC: true
readOnlyRootFilesystem: false
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
allowedCapabilities: ["*"]
defaultAddCapabilities: null
requiredDropCapabilities: null
seccompProfiles: ["*"]
allowedUnsafeSysctls: ["*"]
volumes: ["*"]
users:
  - system:admin
  - system:serviceaccount:openshift-infra:build-controller
groups:
  - system:cluster-admins
  - system:nodes
  - system:masters
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:openshift:scc:privileged
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]

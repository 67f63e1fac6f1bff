# Host paths and NFS under any user ID.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: hostmount-anyuid
priority: null
allowPrivilegedContainer: false
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostNetwork: false
allowHostPorts: false
allowHostPID: false
allowHostIPC: false
readOnlyRootFilesystem: false
runAsUser: {type: RunAsAny}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
allowedCapabilities: null
defaultAddCapabilities: null
requiredDropCapabilities: [MKNOD]
volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, hostPath, nfs, persistentVolumeClaim, projected, secret]
users:
  - system:serviceaccount:openshift-infra:pv-recycler-controller
groups: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:openshift:scc:hostmount-anyuid
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostmount-anyuid]
    verbs: [use]

# Every host namespace and host paths, under the namespace's own user IDs.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: hostaccess
priority: null
allowPrivilegedContainer: false
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostNetwork: true
allowHostPorts: true
allowHostPID: true
allowHostIPC: true
readOnlyRootFilesystem: false
runAsUser: {type: MustRunAsRange}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: MustRunAs}
supplementalGroups: {type: RunAsAny}
allowedCapabilities: null
defaultAddCapabilities: null
requiredDropCapabilities: [KILL, MKNOD, SETUID, SETGID]
volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, hostPath, persistentVolumeClaim, projected, secret]
users: []
groups: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:openshift:scc:hostaccess
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostaccess]
    verbs: [use]

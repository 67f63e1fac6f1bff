apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: trueup/local
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
# For the volumes, the load balancer, the firewall and the ceilings on pods' memory.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup:node
rules:
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, pods, services]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status, services/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup:node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "trueup:node"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "trueup:node"}

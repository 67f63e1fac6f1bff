# For the firewall. No pod gets its network until these can be read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup:network
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup:network
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "trueup:network"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "trueup:node"}

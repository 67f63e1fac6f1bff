# Who changed what, in few enough bytes for flash storage. The first rule that matches wins.
# Nothing is logged above Metadata, since an object of any kind may hold a decrypted value.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # Kubernetes' own parts.
  - level: None
    users:
      - system:apiserver
      - system:kube-controller-manager
      - system:kube-proxy
      - system:kube-scheduler
  - level: None
    userGroups: [system:nodes, system:serviceaccounts:kube-system]

  # Heartbeats and chatter.
  - level: None
    resources:
      - {group: "", resources: [events]}
      - {group: events.k8s.io, resources: [events]}
      - {group: coordination.k8s.io, resources: [leases]}

  # A session in a container can change anything, although over WebSocket its verb is `get`.
  - level: Metadata
    resources:
      - {group: "", resources: [pods/attach, pods/exec, pods/portforward]}

  # Reads. Access reviews are questions too, although their verb is `create`.
  - level: None
    verbs: [get, head, list, watch]
  - level: None
    resources:
      - {group: authorization.k8s.io}

  - level: Metadata

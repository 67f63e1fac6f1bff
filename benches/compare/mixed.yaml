# One small object of each kind. The benchmark adds the metadata.
- {apiVersion: v1, kind: ConfigMap, data: {key: value}}
- {apiVersion: v1, kind: Secret, data: {key: dmFsdWU=}}
- {apiVersion: v1, kind: ServiceAccount}
- {apiVersion: v1, kind: Service, spec: {selector: &labels {app: web}, ports: [{port: 80}]}}
- {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, max: {cpu: "4"}}]}}
- {apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "100"}}}
- apiVersion: v1
  kind: PersistentVolume
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /srv/data}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
- apiVersion: v1
  kind: PodTemplate
  template: &pod
    metadata: {labels: *labels}
    spec:
      containers: &containers
        - {name: web, image: registry.example/web:1, ports: [{containerPort: 80}], env: [{name: MODE, value: edge}]}
- {apiVersion: v1, kind: ReplicationController, spec: {template: *pod}}
- {apiVersion: apps/v1, kind: Deployment, spec: &workload {selector: &selector {matchLabels: *labels}, template: *pod}}
- {apiVersion: apps/v1, kind: DaemonSet, spec: *workload}
- {apiVersion: apps/v1, kind: ReplicaSet, spec: *workload}
- {apiVersion: apps/v1, kind: StatefulSet, spec: *workload}
- {apiVersion: batch/v1, kind: Job, spec: &job {template: {spec: {restartPolicy: Never, containers: *containers}}}}
- {apiVersion: batch/v1, kind: CronJob, spec: {schedule: 0 3 * * *, jobTemplate: {spec: *job}}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 1, selector: *selector}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: *selector}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/ingress}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: &rules [{apiGroups: [""], resources: [pods], verbs: [get]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: *rules}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  roleRef: &view {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
  subjects: &readers [{kind: Group, name: readers}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, roleRef: *view, subjects: *readers}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/disk}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, spec: {attachRequired: false}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 1000}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: runc}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: someone}}

# Serves its volume. While the file cache/go is there, it fills the disk.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default}
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: db
          image: localhost/trueup/busybox:1
          command:
            - sh
            - -c
            - |
              httpd -p 8080 -h /data
              while sleep 0.2; do [ ! -e /data/cache/go ] || cat /dev/zero >>/data/cache/more; done
          ports: [{containerPort: 8080, hostPort: 8080}]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: local-path
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Mi}}

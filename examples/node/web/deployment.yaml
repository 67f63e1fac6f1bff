# This stack needs a node, so it has a directory of its own. The node makes the image from the machine's busybox.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 65534}
      containers:
        - name: web
          image: localhost/trueup/busybox:1
          command: [httpd, -f, -p, "8080", -h, /pages]
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 2
          volumeMounts:
            - {name: pages, mountPath: /pages}
      volumes:
        - name: pages
          configMap: {name: pages}

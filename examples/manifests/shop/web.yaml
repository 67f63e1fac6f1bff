# Its pod runs once a kubelet has joined. Until then the stack is applied but not healthy.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    trueup/restart-on-change: "true"
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:1.27
          volumeMounts:
            - {name: pages, mountPath: /usr/share/nginx/html}
      volumes:
        - name: pages
          configMap: {name: pages}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pages
data:
  index.html: <h1>The shop is open</h1>
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 80

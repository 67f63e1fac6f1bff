# The pod behind this Service is in examples/node, since it needs a node.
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
  type: NodePort
  selector: {app: web}
  ports:
    - {port: 80, targetPort: 8080, nodePort: 30080}

# A file is a stack. Edit this value while trueup runs, and look at `trueup status`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
  namespace: default
data:
  greeting: hello

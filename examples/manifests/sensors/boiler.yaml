# A custom resource may sit beside its definition; trueup finds the order.
apiVersion: example.com/v1
kind: Sensor
metadata:
  name: boiler
spec:
  intervalSeconds: 10

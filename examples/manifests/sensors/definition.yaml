apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sensors.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Sensor, plural: sensors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                intervalSeconds: {type: integer, minimum: 1}

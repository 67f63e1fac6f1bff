apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: securitycontextconstraints.security.openshift.io
spec:
  group: security.openshift.io
  scope: Cluster
  names:
    kind: SecurityContextConstraints
    listKind: SecurityContextConstraintsList
    plural: securitycontextconstraints
    singular: securitycontextconstraints
    shortNames: [scc]
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Priv, type: string, jsonPath: .allowPrivilegedContainer}
        - {name: Caps, type: string, jsonPath: .allowedCapabilities}
        - {name: SELinux, type: string, jsonPath: .seLinuxContext.type}
        - {name: RunAsUser, type: string, jsonPath: .runAsUser.type}
        - {name: FSGroup, type: string, jsonPath: .fsGroup.type}
        - {name: SupGroup, type: string, jsonPath: .supplementalGroups.type}
        - {name: Priority, type: string, jsonPath: .priority}
        - {name: ReadOnlyRootFS, type: string, jsonPath: .readOnlyRootFilesystem}
        - {name: Volumes, type: string, jsonPath: .volumes}
      schema:
        openAPIV3Schema:
          type: object
          # Nothing is required, since OpenShift's apiserver fills in what an SCC leaves out.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            priority: {type: integer, format: int32, nullable: true}

            allowHostDirVolumePlugin: {type: boolean, default: false}
            allowHostIPC: {type: boolean, default: false}
            allowHostNetwork: {type: boolean, default: false}
            allowHostPID: {type: boolean, default: false}
            allowHostPorts: {type: boolean, default: false}
            allowPrivilegedContainer: {type: boolean, default: false}
            readOnlyRootFilesystem: {type: boolean, default: false}
            allowPrivilegeEscalation: {type: boolean, nullable: true}
            defaultAllowPrivilegeEscalation: {type: boolean, nullable: true}

            userNamespaceLevel: {type: string, enum: [AllowHostLevel, RequirePodLevel]}

            allowedCapabilities: &strings {type: array, items: {type: string}, nullable: true}
            defaultAddCapabilities: *strings
            requiredDropCapabilities: *strings
            allowedUnsafeSysctls: *strings
            forbiddenSysctls: *strings
            seccompProfiles: *strings
            volumes: *strings
            users: *strings
            groups: *strings

            allowedFlexVolumes:
              type: array
              nullable: true
              items:
                type: object
                required: [driver]
                properties:
                  driver: {type: string}
            fsGroup: &groupStrategy
              type: object
              nullable: true
              properties:
                type: {type: string}
                ranges:
                  type: array
                  items:
                    type: object
                    properties:
                      min: {type: integer, format: int64}
                      max: {type: integer, format: int64}
            supplementalGroups: *groupStrategy
            runAsUser:
              type: object
              nullable: true
              properties:
                type: {type: string}
                uid: {type: integer, format: int64}
                uidRangeMin: {type: integer, format: int64}
                uidRangeMax: {type: integer, format: int64}
            seLinuxContext:
              type: object
              nullable: true
              properties:
                type: {type: string}
                seLinuxOptions:
                  type: object
                  properties:
                    user: {type: string}
                    role: {type: string}
                    type: {type: string}
                    level: {type: string}

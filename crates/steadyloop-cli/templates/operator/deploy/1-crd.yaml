# Generated. To rewrite it, run the tests with STEADYLOOP_UPDATE=1.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
spec:
  group: example.com
  names:
    kind: App
    plural: apps
    singular: app
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: "A program to keep running."
        properties:
          spec:
            description: "A program to keep running."
            properties:
              configMap:
                description: "A ConfigMap whose entries become environment variables. A change restarts the pods."
                nullable: true
                type: string
              image:
                description: "The container image, with a tag or a digest."
                type: string
              replicas:
                description: "How many pods to run. By default 1."
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
            required:
            - image
            type: object
          status:
            description: "What the operator last saw."
            nullable: true
            properties:
              conditions:
                default: []
                description: "The only one is `Ready`."
                items:
                  description: "Condition contains details for one aspect of the current state of this API Resource."
                  properties:
                    lastTransitionTime:
                      description: "lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable."
                      format: date-time
                      type: string
                    message:
                      description: "message is a human readable message indicating details about the transition. This may be an empty string."
                      type: string
                    observedGeneration:
                      description: "observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance."
                      format: int64
                      type: integer
                    reason:
                      description: "reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty."
                      type: string
                    status:
                      description: "status of the condition, one of True, False, Unknown."
                      type: string
                    type:
                      description: "type of condition in CamelCase or in foo.example.com/CamelCase."
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: App
        type: object
    served: true
    storage: true
    subresources:
      status: {}

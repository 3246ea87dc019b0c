# With the shop, these give every controller something to write.
apiVersion: v1
kind: Namespace
metadata: {name: doomed}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: held, namespace: doomed, finalizers: [example.com/held]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: maps, namespace: doomed}
spec: {hard: {configmaps: "5"}}
---
# No agent speaks for it.
apiVersion: v1
kind: Node
metadata:
  name: lost
  annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: doomed, name: disk}
  csi: {driver: example.com, volumeHandle: "1"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk, namespace: doomed}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  volumeName: disk
---
apiVersion: v1
kind: Pod
metadata: {name: stray, namespace: doomed}
spec:
  nodeName: lost
  containers: [{name: main, image: app}]
  tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 0}]
  volumes: [{name: disk, persistentVolumeClaim: {claimName: disk}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      nodeSelector: {steadyloop/runtime: simulated}
      containers: [{name: main, image: app}]
---
apiVersion: v1
kind: ReplicationController
metadata: {name: old}
spec:
  template:
    metadata: {labels: {app: old}}
    spec:
      containers: [{name: main, image: app}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: app}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: web}}

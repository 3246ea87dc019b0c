# Two replicas of `steadyloop controllers`: one leads, and the other keeps its caches warm.
#
# Build an image that has the steadyloop binary as its entry point, and name it below. Then turn the
# same controllers off in kube-controller-manager, with `--controllers=*,-deployment` and so on. This
# Deployment needs a deployment and a replicaset controller itself, so apply it first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: steadyloop
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: steadyloop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: steadyloop}
    spec:
      serviceAccountName: steadyloop
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: steadyloop}
      containers:
        - name: steadyloop
          image: registry.example/steadyloop:0.1.0
          args:
            - controllers
            - --controllers=endpoint,endpointslice,replicationcontroller,replicaset,deployment,statefulset,daemonset,job,cronjob,ttl-after-finished
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

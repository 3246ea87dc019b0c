# Two replicas of `steadyloop controllers`: one leads, and the other keeps its caches warm.
#
# Build an image that has the steadyloop binary as its entry point, and name it below. Narrow
# --controllers as you like, and turn the same ones off in kube-controller-manager, with
# `--controllers=*,-deployment` and so on. This Deployment needs a deployment and a replicaset
# controller itself, so apply it first. If both of its pods are lost at once, nothing replaces them
# until you run `steadyloop controllers` somewhere else.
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
            - --controllers=*
            - --observe=0.0.0.0:8080
          ports:
            - {name: observe, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: observe}
          readinessProbe:
            httpGet: {path: /readyz, port: observe}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

# Generated. To rewrite it, run the tests with STEADYLOOP_UPDATE=1.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: project-name
  namespace: project-name-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: project-name
  template:
    metadata:
      labels:
        app.kubernetes.io/name: project-name
    spec:
      containers:
      - env:
        - name: OBSERVE_ADDRESS
          value: "0.0.0.0:8080"
        - name: WEBHOOK_ADDRESS
          value: "0.0.0.0:9443"
        image: "registry.example/project-name:0.1.0"
        lifecycle:
          preStop:
            sleep:
              seconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: observe
        name: operator
        ports:
        - containerPort: 8080
          name: observe
        - containerPort: 9443
          name: webhooks
        readinessProbe:
          httpGet:
            path: /readyz
            port: 9443
            scheme: HTTPS
          periodSeconds: 2
        resources:
          requests:
            cpu: "50m"
            memory: "64Mi"
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
      serviceAccountName: project-name

# Generated. To rewrite it, run the tests with STEADYLOOP_UPDATE=1.
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: project-name
  name: project-name
  namespace: project-name-system
spec:
  ports:
  - name: webhooks
    port: 443
    targetPort: 9443
  selector:
    app.kubernetes.io/name: project-name
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/name: project-name
  name: project-name
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: project-name
      namespace: project-name-system
      path: /default.v1.apps.example.com
      port: 443
  failurePolicy: Fail
  name: default.v1.apps.example.com
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - example.com
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - apps
  sideEffects: None
  timeoutSeconds: 10
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/name: project-name
  name: project-name
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: project-name
      namespace: project-name-system
      path: /validate.v1.apps.example.com
      port: 443
  failurePolicy: Fail
  name: validate.v1.apps.example.com
  rules:
  - apiGroups:
    - example.com
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - apps
  sideEffects: None
  timeoutSeconds: 10

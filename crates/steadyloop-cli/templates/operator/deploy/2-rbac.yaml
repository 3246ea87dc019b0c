# Generated. To rewrite it, run the tests with STEADYLOOP_UPDATE=1.
---
apiVersion: v1
kind: Namespace
metadata:
  name: project-name-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: project-name
  namespace: project-name-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: project-name
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - project-name
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - example.com
  resources:
  - apps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - example.com
  resources:
  - apps/finalizers
  verbs:
  - update
- apiGroups:
  - example.com
  resources:
  - apps/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: project-name
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: project-name
subjects:
- kind: ServiceAccount
  name: project-name
  namespace: project-name-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: project-name
  namespace: project-name-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - project-name-webhook-certificates
  resources:
  - secrets
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - list
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - project-name
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: project-name
  namespace: project-name-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: project-name
subjects:
- kind: ServiceAccount
  name: project-name
  namespace: project-name-system

# What the workload and endpoint controllers in deployment.yaml need. The others need more:
# garbagecollector, namespace and resourcequota list every kind, and the first two delete any.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: steadyloop
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop
rules:
  # What they follow.
  - apiGroups: [""]
    resources: [nodes, services, replicationcontrollers]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch]
  # A Deployment's revision is an annotation.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [update, patch]
  # What they make and remove.
  - apiGroups: [""]
    resources: [pods, endpoints]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, patch, delete]
  # What they report.
  - apiGroups: [""]
    resources: [replicationcontrollers/status]
    verbs: [update, patch]
  - apiGroups: [apps]
    resources: [daemonsets/status, deployments/status, replicasets/status, statefulsets/status]
    verbs: [update, patch]
  - apiGroups: [batch]
    resources: [cronjobs/status, jobs/status]
    verbs: [update, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, update, patch]
  # Some clusters ask for this before an owner reference may block the owner's deletion.
  - apiGroups: [""]
    resources: [pods/finalizers, replicationcontrollers/finalizers, services/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources:
      - daemonsets/finalizers
      - deployments/finalizers
      - replicasets/finalizers
      - statefulsets/finalizers
    verbs: [update]
  - apiGroups: [batch]
    resources: [cronjobs/finalizers, jobs/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steadyloop
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: steadyloop-election
  namespace: kube-system
rules:
  # A create cannot be limited to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [steadyloop]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: steadyloop-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: steadyloop-election}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}

# What `steadyloop controllers` needs. Each ClusterRole is enough for the controllers that its
# annotation names, so leave out the roles of those that you do not run.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: steadyloop
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop-workloads
  annotations:
    steadyloop/controllers: endpoint,endpointslice,replicationcontroller,replicaset,deployment,statefulset,daemonset,job,cronjob,ttl-after-finished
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
  name: steadyloop-workloads
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop-workloads}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop-nodes
  annotations:
    steadyloop/controllers: nodelifecycle,taint-eviction-controller,podgc,attachdetach
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steadyloop-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop-nodes}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}
---
# A quota may count any kind, so this role can read every object, Secrets included.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop-namespaces
  annotations:
    steadyloop/controllers: serviceaccount,resourcequota
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steadyloop-namespaces
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop-namespaces}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}
---
# Any kind may have an owner or be in a namespace. Guard this role as an administrator's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop-cleanup
  annotations:
    steadyloop/controllers: garbagecollector,namespace
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [namespaces/finalize]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steadyloop-cleanup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop-cleanup}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}
---
# These run only if --controllers names them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop-protection
  annotations:
    steadyloop/controllers: disruption,pvc-protection,pv-protection
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  # A budget's pods may belong to any kind.
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steadyloop-protection
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop-protection}
subjects:
  - {kind: ServiceAccount, name: steadyloop, namespace: kube-system}
---
# The scheduler runs only if --controllers names it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: steadyloop-scheduler
  annotations:
    steadyloop/controllers: scheduler
rules:
  - apiGroups: [""]
    resources: [nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: steadyloop-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: steadyloop-scheduler}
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

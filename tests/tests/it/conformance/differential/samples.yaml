# Valid objects for the differential test to mutate. A `status` is written after the object is made.
apiVersion: v1
kind: Pod
metadata:
  labels: {app: web}
  annotations: {example.com/note: text}
spec:
  serviceAccountName: web
  hostname: web
  subdomain: sub
  activeDeadlineSeconds: 60
  terminationGracePeriodSeconds: 10
  imagePullSecrets: [{name: registry}]
  initContainers:
    - {name: init, image: "busybox:1", command: [sh]}
    - {name: side, image: "proxy:1", restartPolicy: Always, startupProbe: {grpc: {port: 9000}}}
  containers:
    - name: web
      image: "web:1"
      imagePullPolicy: IfNotPresent
      ports: [{name: http, containerPort: 80, hostPort: 8080}, {name: dns, containerPort: 53, protocol: UDP}]
      env:
        - {name: A, value: a}
        - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: C, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
        - {name: D, valueFrom: {configMapKeyRef: {name: settings, key: a.txt}}}
        - {name: E, valueFrom: {secretKeyRef: {name: keys, key: key}}}
      envFrom: [{prefix: P_, configMapRef: {name: settings}}, {secretRef: {name: keys}}]
      resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: "1", memory: 128Mi, example.com/gpu: "1"}}
      livenessProbe: {httpGet: {path: /healthz, port: http, httpHeaders: [{name: X-Probe, value: a}]}, periodSeconds: 5}
      readinessProbe: {tcpSocket: {port: 80}, successThreshold: 2}
      lifecycle: {postStart: {exec: {command: [sh]}}, preStop: {sleep: {seconds: 5}}}
      resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
status:
  phase: Running
  podIP: 192.0.2.7
  podIPs: [{ip: 192.0.2.7}]
  hostIP: 192.0.2.1
  hostIPs: [{ip: 192.0.2.1}]
  conditions: [{type: Ready, status: "True"}]
  containerStatuses: [{name: web, image: "web:1", ready: true, state: {running: {startedAt: "2020-01-01T00:00:00Z"}}}]
---
apiVersion: v1
kind: Pod
spec:
  restartPolicy: Never
  schedulingGates: [{name: example.com/gate}]
  readinessGates: [{conditionType: example.com/ready}]
  nodeSelector: {disk: ssd}
  tolerations: [{key: spot, operator: Equal, value: "yes", effect: NoExecute, tolerationSeconds: 30}, {key: gpu, operator: Exists}]
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.2.53], searches: [example.com], options: [{name: ndots, value: "2"}]}
  hostAliases: [{ip: 192.0.2.9, hostnames: [db.example.com]}]
  os: {name: linux}
  resourceClaims: [{name: device, resourceClaimName: device}]
  containers: [{name: web, image: web, resources: {claims: [{name: device}]}}]
---
apiVersion: apps/v1
kind: Deployment
spec:
  replicas: 2
  minReadySeconds: 5
  selector: {matchLabels: {app: web}, matchExpressions: [{key: tier, operator: In, values: [front]}]}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 25%}}
  template:
    metadata: {labels: {app: web, tier: front}, annotations: {example.com/note: text}}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: zone, operator: In, values: [a, b]}, {key: cores, operator: Gt, values: ["4"]}]
                matchFields: [{key: metadata.name, operator: NotIn, values: [node-1]}]
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}]
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 50, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {app: db}}, namespaces: [data]}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}, matchLabelKeys: [tier]}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, minDomains: 2, labelSelector: {matchLabels: {app: web}}}
      containers: [{name: web, image: "web:1"}]
status: {replicas: 2, readyReplicas: 1, availableReplicas: 1, updatedReplicas: 2, conditions: [{type: Available, status: "True"}]}
---
apiVersion: apps/v1
kind: DaemonSet
spec:
  selector: {matchLabels: {app: agent}}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      hostNetwork: true
      hostPID: true
      priorityClassName: system-node-critical
      securityContext:
        runAsUser: 1000
        fsGroup: 2000
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: [5]
        seccompProfile: {type: RuntimeDefault}
        sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]
      volumes: [{name: host, hostPath: {path: /var/log, type: Directory}}]
      containers:
        - name: agent
          image: "agent:1"
          ports: [{containerPort: 9100, hostPort: 9100}]
          securityContext: {privileged: true, seLinuxOptions: {level: s0}}
          volumeMounts: [{name: host, mountPath: /host, mountPropagation: Bidirectional}]
        - name: tail
          image: "tail:1"
          volumeMounts: [{name: host, mountPath: /host, readOnly: true, recursiveReadOnly: Enabled}]
          securityContext:
            allowPrivilegeEscalation: false
            runAsNonRoot: true
            runAsGroup: 3
            capabilities: {add: [NET_ADMIN], drop: [ALL]}
            seccompProfile: {type: Localhost, localhostProfile: profiles/a.json}
            appArmorProfile: {type: Localhost, localhostProfile: strict}
status: {currentNumberScheduled: 1, desiredNumberScheduled: 1, numberReady: 1}
---
apiVersion: apps/v1
kind: StatefulSet
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  podManagementPolicy: Parallel
  ordinals: {start: 1}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: "db:1", volumeMounts: [{name: data, mountPath: /data, subPath: db}]}]
status: {replicas: 1, readyReplicas: 1, currentReplicas: 1}
---
apiVersion: v1
kind: PodTemplate
template:
  spec:
    volumes:
      - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
      - {name: settings, configMap: {name: settings, defaultMode: 420, items: [{key: a, path: a.txt, mode: 256}]}}
      - {name: keys, secret: {secretName: keys, items: [{key: a, path: dir/a}]}}
      - {name: disk, persistentVolumeClaim: {claimName: disk}}
      - {name: share, nfs: {server: files.example.com, path: /export}}
      - {name: inline, csi: {driver: csi.example.com, nodePublishSecretRef: {name: keys}, volumeAttributes: {a: b}}}
      - name: info
        downwardAPI:
          items:
            - {path: labels, fieldRef: {fieldPath: metadata.labels}}
            - {path: memory, resourceFieldRef: {containerName: web, resource: limits.memory, divisor: 1Mi}}
      - name: all
        projected:
          sources:
            - serviceAccountToken: {path: token, expirationSeconds: 3600, audience: api}
            - configMap: {name: settings, items: [{key: a, path: a}]}
            - secret: {name: keys, items: [{key: b, path: b}]}
            - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: "metadata.annotations['a']"}}]}
      - name: temporary
        ephemeral: {volumeClaimTemplate: {metadata: {labels: {a: b}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}
    containers:
      - name: web
        image: "web:1"
        volumeMounts: [{name: scratch, mountPath: /tmp}, {name: settings, mountPath: /etc/web, subPathExpr: $(A)}]
        volumeDevices: [{name: disk, devicePath: /dev/disk}]
---
apiVersion: apps/v1
kind: ReplicaSet
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      resources: {limits: {cpu: "2", memory: 1Gi}, requests: {cpu: "1"}}
      containers: [{name: web, image: "web:1", resources: {limits: {cpu: 500m, hugepages-2Mi: 4Mi}}}]
status: {replicas: 1, fullyLabeledReplicas: 1}
---
apiVersion: v1
kind: ReplicationController
spec:
  selector: {app: web}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}
---
apiVersion: batch/v1
kind: Job
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 2
  backoffLimitPerIndex: 1
  maxFailedIndexes: 2
  podFailurePolicy:
    rules:
      - {action: FailIndex, onExitCodes: {containerName: work, operator: In, values: [1, 42]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
  template: {spec: {restartPolicy: Never, containers: [{name: work, image: "work:1"}]}}
status: {active: 1, succeeded: 1, completedIndexes: "0", startTime: "2020-01-01T00:00:00Z"}
---
apiVersion: batch/v1
kind: Job
spec:
  suspend: true
  manualSelector: true
  ttlSecondsAfterFinished: 60
  selector: {matchLabels: {app: work}}
  template:
    metadata: {labels: {app: work}}
    spec: {restartPolicy: OnFailure, nodeSelector: {disk: ssd}, containers: [{name: work, image: "work:1"}]}
---
apiVersion: batch/v1
kind: CronJob
spec:
  schedule: "*/5 * * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 30
  jobTemplate: {spec: {backoffLimit: 2, template: {spec: {restartPolicy: OnFailure, containers: [{name: work, image: "work:1"}]}}}}
---
apiVersion: v1
kind: Service
spec:
  selector: {app: web}
  clusterIP: 198.51.100.9
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
  ports: [{name: http, port: 80, targetPort: http, appProtocol: http}, {name: dns, port: 53, protocol: UDP}]
---
apiVersion: v1
kind: Service
spec:
  type: LoadBalancer
  selector: {app: web}
  externalTrafficPolicy: Local
  loadBalancerClass: example.com/balancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  ports: [{port: 443, targetPort: 8443}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.8}, {hostname: lb.example.com}]}}
---
apiVersion: v1
kind: Service
spec:
  type: NodePort
  externalIPs: [192.0.2.5]
  ipFamilies: [IPv4]
  ipFamilyPolicy: PreferDualStack
  trafficDistribution: PreferClose
  ports: [{name: http, port: 80, nodePort: 30001}]
---
{apiVersion: v1, kind: Service, spec: {clusterIP: None, selector: {app: db}, publishNotReadyAddresses: true}}
---
{apiVersion: v1, kind: Service, spec: {type: ExternalName, externalName: db.example.com}}
---
apiVersion: v1
kind: Endpoints
subsets: [{addresses: [{ip: 192.0.2.1, hostname: a, nodeName: node-1}], ports: [{name: http, port: 80}]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
addressType: IPv4
endpoints: [{addresses: [192.0.2.1], hostname: a, conditions: {ready: true}, hints: {forZones: [{name: a}]}}]
ports: [{name: http, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
spec:
  ingressClassName: edge
  defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: assets}}
  tls: [{hosts: ["*.example.com"], secretName: tls}]
  rules:
    - host: web.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
          - {path: /api, pathType: ImplementationSpecific, backend: {service: {name: api, port: {name: http}}}}
status: {loadBalancer: {ingress: [{ip: 192.0.2.8}]}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
spec:
  controller: example.com/edge
  parameters: {apiGroup: example.com, kind: Settings, name: edge, scope: Namespace, namespace: edge}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: app, operator: Exists}]}, namespaceSelector: {}}]
      ports: [{port: http}]
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.128/25]}}]
      ports: [{protocol: UDP, port: 53, endPort: 80}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
rules: [{apiGroups: [""], resources: [pods], resourceNames: [web], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}
rules: [{nonResourceURLs: [/metrics], verbs: [get]}, {apiGroups: [apps], resources: ["*"], verbs: ["*"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: web}, {kind: User, name: someone}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
roleRef: {kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: web, namespace: web}, {kind: Group, name: team, apiGroup: rbac.authorization.k8s.io}]
---
{apiVersion: v1, kind: Secret, data: {key: YQ==}, stringData: {a.txt: text}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, immutable: true, data: {tls.crt: YQ==, tls.key: YQ==}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/dockerconfigjson, data: {.dockerconfigjson: e30=}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/dockercfg, data: {.dockercfg: e30=}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/basic-auth, data: {username: YQ==}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/ssh-auth, data: {ssh-privatekey: YQ==}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: web}}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  labels: {app: web}
  annotations: {example.com/note: text}
  finalizers: [example.com/a, example.com/b]
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: one, controller: true}, {apiVersion: v1, kind: Pod, name: web, uid: two}]
data: {a.txt: text}
binaryData: {key: YQ==}
---
{apiVersion: v1, kind: ServiceAccount, secrets: [{name: keys}], imagePullSecrets: [{name: registry}]}
---
apiVersion: v1
kind: PersistentVolume
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: fast
  persistentVolumeReclaimPolicy: Delete
  claimRef: {namespace: web, name: disk}
  csi: {driver: csi.example.com, volumeHandle: one, nodeStageSecretRef: {name: keys, namespace: web}, controllerExpandSecretRef: {name: keys, namespace: web}}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOncePod]
  volumeMode: Block
  local: {path: /dev/disk}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [a]}]}]}}
---
{apiVersion: v1, kind: PersistentVolume, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], hostPath: {path: /data}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: fast
  selector: {matchLabels: {disk: ssd}}
  resources: {requests: {storage: 1Gi}}
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: monday}
---
apiVersion: v1
kind: PersistentVolumeClaim
spec:
  accessModes: [ReadWriteMany]
  volumeName: disk
  resources: {requests: {storage: 1Gi}}
  dataSourceRef: {kind: PersistentVolumeClaim, name: other}
status: {phase: Bound, capacity: {storage: 1Gi}, accessModes: [ReadWriteMany]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
provisioner: csi.example.com
parameters: {type: ssd}
reclaimPolicy: Retain
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a, b]}]}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
spec:
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
  tokenRequests: [{audience: vault, expirationSeconds: 3600}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
webhooks:
  - name: check.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig: {service: {namespace: web, name: hook, path: /validate, port: 443}, caBundle: YQ==}
    namespaceSelector: {matchLabels: {checked: "yes"}}
    rules: [{apiGroups: [unserved.example.com], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets, widgets/status], scope: Namespaced}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
webhooks:
  - name: edit.example.com
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: NoneOnDryRun
    reinvocationPolicy: IfNeeded
    clientConfig: {url: "https://127.0.0.1:1/mutate"}
    matchConditions: [{name: always, expression: "true"}]
    rules: [{apiGroups: [unserved.example.com], apiVersions: ["*"], operations: ["*"], resources: ["*"]}]
---
apiVersion: v1
kind: Event
involvedObject: {kind: Pod, namespace: event, name: web}
type: Normal
reason: Started
message: text
count: 1
source: {component: agent}
lastTimestamp: "2020-01-01T00:00:00Z"
---
apiVersion: v1
kind: Event
involvedObject: {kind: Pod, namespace: event, name: web}
eventTime: "2020-01-01T00:00:00.000000Z"
reportingComponent: example.com/agent
reportingInstance: one
action: Start
reason: Started
---
apiVersion: events.k8s.io/v1
kind: Event
regarding: {kind: Pod, namespace: event, name: web}
eventTime: "2020-01-01T00:00:00.000000Z"
reportingController: example.com/agent
reportingInstance: one
type: Warning
action: Start
reason: Failed
note: text
series: {count: 2, lastObservedTime: "2020-01-01T00:01:00.000000Z"}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: one, leaseDurationSeconds: 15, leaseTransitions: 1}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 50%, selector: {matchLabels: {app: web}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 5
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
    - {type: External, external: {metric: {name: queue}, target: {type: Value, value: "10"}}}
  behavior: {scaleDown: {stabilizationWindowSeconds: 60, policies: [{type: Pods, value: 1, periodSeconds: 60}]}}
---
{apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, min: {cpu: 100m}, max: {cpu: "2"}, default: {cpu: "1"}}]}}
---
{apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "5", requests.cpu: "2"}, scopes: [NotBestEffort]}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 1000, preemptionPolicy: Never}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: sandbox, overhead: {podFixed: {cpu: 100m}}}
---
{apiVersion: v1, kind: Namespace, metadata: {labels: {team: web}}}
---
{apiVersion: v1, kind: Node, spec: {podCIDR: 192.0.2.0/24, taints: [{key: spot, value: "yes", effect: NoSchedule}]}}

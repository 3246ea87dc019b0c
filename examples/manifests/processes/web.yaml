# Three web servers behind a Service, as local processes. They need python3.
#
#   steadyloop up --runtime process --write-kubeconfig kubeconfig
#   kubectl --kubeconfig kubeconfig apply -f examples/manifests/processes
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      volumes:
        - {name: site, emptyDir: {}}
      initContainers:
        - name: page
          image: unused
          command: [sh, -c, 'echo "$GREETING from $HOSTNAME" > site/index.html']
          env:
            - {name: GREETING, value: hello}
          volumeMounts:
            - {name: site, mountPath: /site}
      containers:
        - name: web
          image: unused
          # Pods share the machine's network, so each listens on its own address.
          command: [python3, -u, -m, http.server, "8000", --bind, $(POD_IP)]
          workingDir: /site
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # This server drops its requests on TERM, so let them finish first.
            preStop:
              sleep: {seconds: 1}
          volumeMounts:
            - {name: site, mountPath: /site}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 8080, targetPort: http}

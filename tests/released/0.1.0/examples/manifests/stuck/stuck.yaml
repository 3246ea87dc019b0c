# Two workloads that never get what they ask for. `steadyloop up` says why.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 2
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      # No node has this label.
      nodeSelector: {accelerator: gpu}
      containers:
        - {name: trainer, image: python:3.14}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        # Tells a simulated node how the pod ends.
        steadyloop/exit-code: "3"
    spec:
      restartPolicy: Never
      containers:
        - {name: report, image: python:3.14}

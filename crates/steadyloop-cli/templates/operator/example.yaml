apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  GREETING: hello
---
apiVersion: example.com/v1
kind: App
metadata:
  name: hello
spec:
  image: nginx:stable
  configMap: hello

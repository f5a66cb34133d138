apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: savedserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: savedserve

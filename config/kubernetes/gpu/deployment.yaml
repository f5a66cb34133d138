apiVersion: apps/v1
kind: Deployment
metadata:
  name: savedserve
  annotations:
    image-suffix: gpu
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # needs no spare GPU
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: savedserve
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { cpu: "4", memory: 8Gi, nvidia.com/gpu: 1 }

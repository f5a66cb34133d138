apiVersion: v1
kind: Service
metadata:
  name: savedserve
spec:
  ports:
    - { name: grpc, port: 8500, targetPort: grpc, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 8501, targetPort: http }
---
# The Service above balances connections. To balance calls, a gRPC client uses the `round_robin`
# policy on dns:///savedserve-replicas:8500.
apiVersion: v1
kind: Service
metadata:
  name: savedserve-replicas
spec:
  clusterIP: None
  ports:
    - { name: grpc, port: 8500, targetPort: grpc }

# An InferenceService chooses this with `runtime: savedserve`.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: savedserve
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: tensorflow, version: "1" }
    - { name: tensorflow, version: "2" }
  protocolVersions: [v1, v2, grpc-v1, grpc-v2]
  containers:
    - name: kserve-container
      image: savedserve:0.1.0 # where you pushed it
      command: [savedserve, serve]
      args:
        - --model_name={{.Name}}
        - --model_base_path=/mnt/models
        - --rest_api_port=8080
        - --port=9000
        - --shutdown_delay_seconds=5
        - --shutdown_grace_seconds=20
      resources:
        requests: { cpu: "1", memory: 2Gi }
        limits: { cpu: "1", memory: 2Gi }
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }

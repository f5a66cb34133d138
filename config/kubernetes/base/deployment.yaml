apiVersion: apps/v1
kind: Deployment
metadata:
  name: savedserve
spec: # the autoscaler owns `replicas`
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables would share the settings' prefix
      terminationGracePeriodSeconds: 40 # above the delay and the grace below, together
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: savedserve
      containers:
        - name: savedserve
          image: savedserve
          command: [savedserve, serve]
          args:
            - --model_repository=/models
            - --log_format=json
            - --shutdown_delay_seconds=10 # until every node has stopped sending it traffic
            - --shutdown_grace_seconds=25
          ports:
            - { name: grpc, containerPort: 8500 }
            - { name: http, containerPort: 8501 }
          startupProbe: # the ports open once each model has loaded, or cannot
            httpGet: { path: /health/live, port: http }
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: # threads follow the CPU limit; a swap holds two versions in memory
            requests: { cpu: "2", memory: 4Gi }
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: savedserve-models, readOnly: true }
        - name: tmp
          emptyDir: {}

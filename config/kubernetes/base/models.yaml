# Holds NAME/VERSION/ folders, for every replica to read. Not needed with object storage.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: savedserve-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }

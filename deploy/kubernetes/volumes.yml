apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: marsrank-models
spec:
  # All replicas follow the one pointer in this folder.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: marsrank-logs
spec:
  # Holds events.csv and items.csv. Your own export job keeps them up to date.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}

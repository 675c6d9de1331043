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
  name: marsrank-journal
spec:
  # All replicas write to this one folder, so its size limit and its erasure also reach the files of pods that are gone.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: marsrank-logs
spec:
  # Holds events.csv and items.csv, for the first training.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}

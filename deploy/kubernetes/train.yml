# Trains the first version, which becomes the active one, and imports the log into the store.
apiVersion: batch/v1
kind: Job
metadata:
  name: marsrank-train
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: marsrank-train:0.2.0
          command: [sh, -ec]
          args:
            - |
              marsrank train logs/events.csv --items logs/items.csv --out models
              marsrank import logs/events.csv --items logs/items.csv
          env:
            - name: MARSRANK_STORE
              valueFrom:
                secretKeyRef: {name: marsrank, key: store-url}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: logs, mountPath: /data/logs, readOnly: true}
            - {name: models, mountPath: /data/models}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: logs
          persistentVolumeClaim: {claimName: marsrank-logs}
        - name: models
          persistentVolumeClaim: {claimName: marsrank-models}
        - name: scratch
          emptyDir: {}

# A version can be measured only on rows that are newer than its training. So each run first compares the last run's
# version with the active one on the rows since then, and promotes it unless it is worse. It then trains the next.
# The job fails if it promoted nothing.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: marsrank-retrain
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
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
            - name: retrain
              image: marsrank-train:0.2.0
              command: [sh, -ec]
              args:
                - |
                  log="logs/events.csv --items logs/items.csv"
                  marsrank evaluate $log --version latest --against active --fail-if-worse \
                    && marsrank models promote latest || refused=1
                  marsrank train $log --out models
                  exit ${refused:-0}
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

# Trains the next version from the store and the journal, and promotes it if it is no worse than the active one on rows
# that neither has seen. The job fails if it is worse.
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
              command: [marsrank]
              args: [retrain, --promote, --keep, "5", --fail-if-worse]
              env:
                - {name: MARSRANK_JOURNAL, value: /data/journal}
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
                - {name: journal, mountPath: /data/journal, readOnly: true}
                - {name: models, mountPath: /data/models}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: journal
              persistentVolumeClaim: {claimName: marsrank-journal}
            - name: models
              persistentVolumeClaim: {claimName: marsrank-models}
            - name: scratch
              emptyDir: {}

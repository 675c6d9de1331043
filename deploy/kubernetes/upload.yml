# A pod for `kubectl cp` to copy the first log through. It ends after an hour.
apiVersion: v1
kind: Pod
metadata:
  name: marsrank-upload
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
    - name: upload
      image: marsrank:0.2.0
      command: [sleep, "3600"]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: logs, mountPath: /data/logs}
  volumes:
    - name: logs
      persistentVolumeClaim: {claimName: marsrank-logs}

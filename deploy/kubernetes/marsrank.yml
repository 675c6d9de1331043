# The service. It needs the secret `marsrank` and a trained model: docs/deployment.md gives the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: marsrank
spec:
  selector:
    matchLabels: {app: marsrank}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app: marsrank}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # Otherwise the Service below would set MARSRANK_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: marsrank}
      containers:
        - name: marsrank
          image: marsrank:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: MARSRANK_WORKERS, value: "2"}
            - {name: MARSRANK_JOURNAL, value: /data/journal}
            - name: MARSRANK_API_KEY
              valueFrom:
                secretKeyRef: {name: marsrank, key: api-key}
            - name: MARSRANK_STORE
              valueFrom:
                secretKeyRef: {name: marsrank, key: store-url}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests keep coming until every proxy has heard that the pod is leaving.
            preStop:
              exec:
                command: [sleep, "10"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /data/models, readOnly: true}
            - {name: journal, mountPath: /data/journal}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: marsrank-models}
        - name: journal
          persistentVolumeClaim: {claimName: marsrank-journal}
        # Holds the service's own copies of up to four versions, its metrics and its compiled kernels.
        - name: scratch
          emptyDir: {sizeLimit: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: marsrank
spec:
  selector: {app: marsrank}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: marsrank
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: marsrank}
  minReplicas: 2
  maxReplicas: 50
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: marsrank
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: marsrank}

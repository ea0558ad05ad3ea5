apiVersion: apps/v1
kind: Deployment
metadata:
  name: gridwarden-console
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &labels {app: gridwarden-console}
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # A Service named gridwarden-console would set GRIDWARDEN_CONSOLE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: console
          image: gridwarden
          args: [console, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - secretRef: {name: gridwarden-servers}
            - secretRef: {name: gridwarden-users}
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          # Not /readyz: an outage of Kafka would take every console away, just when the
          # control room needs one to say so.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/gridwarden, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: gridwarden}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gridwarden-console
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gridwarden-console}
---
apiVersion: v1
kind: Service
metadata:
  name: gridwarden-console
spec:
  selector: {app: gridwarden-console}
  ports: [{name: http, port: 8080, targetPort: http}]

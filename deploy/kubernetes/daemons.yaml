# Both daemons delete every key, so either is enough and there is no leader.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cachecanal
spec:
  serviceName: cachecanal
  replicas: 2
  podManagementPolicy: Parallel
  # Time for a restarted daemon to catch up, or to halt, before the other is restarted.
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: cachecanal}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cachecanal}
      containers:
        - name: cachecanal
          image: cachecanal
          args: [run, --log-format=json]
          envFrom:
            - secretRef: {name: cachecanal}
          ports:
            - {name: http, containerPort: 9180}
          # Not /readyz: a sweep or a Redis outage is no reason to restart the daemon, or to hide its metrics.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/cachecanal, readOnly: true}
            - {name: state, mountPath: /var/lib/cachecanal}
      volumes:
        - name: config
          configMap: {name: cachecanal}
  # A daemon that loses its checkpoint sweeps every rule's keys.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cachecanal
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cachecanal}

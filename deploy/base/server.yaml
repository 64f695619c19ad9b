apiVersion: apps/v1
kind: Deployment
metadata: {name: sheaf}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: sheaf}
  template:
    metadata:
      labels: {app: sheaf}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7470"}
    spec:
      serviceAccountName: sheaf
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sheaf
          image: sheaf
          args:
            - serve
            - --kubernetes
            - --agent
            - --all-namespaces
            # Without the component tls/, the API listens only inside the pod, for kubectl port-forward.
            # A token for this audience is useless against the cluster itself.
            - --token-audience=sheaf
            - --artifact-listen=0.0.0.0:7490
            - --artifact-url=http://sheaf.$(POD_NAMESPACE).svc.cluster.local.
            # Not 8080, which Flux's policy allow-scraping opens to every pod.
            - --metrics-listen=0.0.0.0:7470
            - --events-addr=http://notification-controller.flux-system.svc.cluster.local./
            - --shutdown-timeout=45s
            - --log-format=json
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: api, containerPort: 7480}
            - {name: artifacts, containerPort: 7490}
            - {name: metrics, containerPort: 7470}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: sheaf}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: sheaf}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata: {name: sheaf}
spec:
  selector: {app: sheaf}
  ports:
    - {name: http, port: 80, targetPort: artifacts}
    - {name: api, port: 7480, targetPort: api}

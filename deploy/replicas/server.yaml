apiVersion: apps/v1
kind: Deployment
metadata: {name: sheaf, namespace: flux-system}
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: sheaf}
      containers:
        - name: sheaf
          envFrom:
            - secretRef: {name: sheaf-storage}
          # The Service needs a moment to stop sending connections.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: key, mountPath: /key, readOnly: true}
      volumes:
        # The disk is only a cache.
        - name: data
          persistentVolumeClaim: null
          emptyDir: {}
        - name: key
          secret: {secretName: sheaf-key}

apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sheaf
  labels: {app.kubernetes.io/name: sheaf}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sheaf}

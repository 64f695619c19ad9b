apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sheaf-wake
  labels: {app.kubernetes.io/name: sheaf}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sheaf-wake}
subjects: [{kind: ServiceAccount, name: sheaf, namespace: flux-system}]

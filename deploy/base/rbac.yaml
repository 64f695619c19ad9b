apiVersion: v1
kind: ServiceAccount
metadata: {name: sheaf}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sheaf-server}
rules:
  - {apiGroups: [sheaf.dev], resources: [bundles, bundlesets, consumers], verbs: [list, watch]}
  # Holds; finalizers; and the annotation that asks for a run.
  - {apiGroups: [sheaf.dev], resources: [bundles, bundlesets, consumers], verbs: [patch]}
  - {apiGroups: [sheaf.dev], resources: [bundles/status, bundlesets/status, consumers/status], verbs: [patch]}
  # The members of BundleSets.
  - {apiGroups: [sheaf.dev], resources: [bundles, consumers], verbs: [get, create, delete]}
  # Watched by metadata; only those that a Bundle or Consumer names are read.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, ocirepositories, buckets, helmcharts]
    verbs: [list, watch]
  # Watched only for --wake-flux, or once a Consumer names one.
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [list, watch]}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [list, watch]}
  # `delete` is also what admission asks of whoever sets an owner reference.
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [externalartifacts], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [externalartifacts/status], verbs: [patch]}
  # Who calls the API, and what they may do.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sheaf-server}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sheaf-server}
subjects: [{kind: ServiceAccount, name: sheaf}]
---
# Only `kubernetes` and `flux` targets need this. For them, Sheaf acts as the Consumer's ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sheaf-agent}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, impersonate]}
  # Its UID tells one cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sheaf-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sheaf-agent}
subjects: [{kind: ServiceAccount, name: sheaf}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sheaf-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [sheaf.dev], resources: [bundles, bundlesets, consumers], verbs: [get, list, watch]}
---
# Whoever may write a Consumer or a BundleSet can act as any ServiceAccount of its namespace, as `edit` already may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sheaf-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - {apiGroups: [sheaf.dev], resources: [bundles, bundlesets, consumers], verbs: [create, update, patch, delete, deletecollection]}
---
# Approving is no part of editing. The `admin` of a namespace has it; bind it to give it to others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sheaf-approve
  labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules:
  - {apiGroups: [sheaf.dev], resources: [bundlesets, consumers], verbs: [get, list, watch, approve]}
---
# For an agent outside the server's pod. It also needs `use` on `agents`, with its name in resourceNames.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sheaf-remote-agent}
rules:
  - {apiGroups: [sheaf.dev], resources: [consumers], verbs: [get, list, watch]}
---
# For scraping through the API's port.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sheaf-metrics}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}

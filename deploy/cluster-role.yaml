# For `--backend kubeflow`: lets a user read the cluster's runtimes. A job is checked against its runtime,
# and runs on a copy of it that has a failure policy. docs/administrators.md says how to bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jaxtrain-runtimes
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes]
    verbs: [get, list]

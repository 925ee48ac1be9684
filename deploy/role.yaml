# What a user of jaxtrain-nb needs in one namespace. docs/administrators.md says what each rule is for,
# and which may be left out.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jaxtrain
rules:
  # Both backends
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # A job's code, values and --env, which stay out of its manifest. This right reads no Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Optional: why a job waits in Kueue
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
  # Optional: sessions, debugging, --keep-warm, and large values without --storage
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # --backend kubernetes
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # --backend kubeflow
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes]
    verbs: [list]
  # Optional: a TrainJob that failed under `jax-distributed` reads Failed. It takes cluster-role.yaml too.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes]
    verbs: [create]

"""What the Kubernetes and Kubeflow backends share: both run one pod for each rank.

They differ only in the object that owns the pods, the workload. This package is large because we install
nothing in the cluster, a user may have few rights, and pods and their logs can vanish with nobody watching.

The runner is a zip file in the container's arguments, and a small bundle is in a Secret. A process beside
the kernel sends a large one, fetches results, and guards an allocation (`transfer_process`).
"""

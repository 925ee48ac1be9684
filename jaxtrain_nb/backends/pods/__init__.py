"""What the Kubernetes and Kubeflow backends share: both run one pod for each rank."""

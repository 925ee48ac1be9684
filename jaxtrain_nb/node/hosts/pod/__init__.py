"""What runs in a pod, on Kubernetes and Kubeflow."""

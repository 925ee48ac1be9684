# Optional, for `--backend kubeflow`. In a namespace that has this runtime, jobs use it by default.
# It is `jax-distributed` with a failure policy, so a job that fails reads Failed and keeps its logs,
# and a pod is replaced only once it has stopped.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: jaxtrain
  labels:
    trainer.kubeflow.org/framework: jax
spec:
  mlPolicy:
    numNodes: 1
    jax: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              # Only a ceiling: the pods count --retries themselves.
              backoffLimitPerIndex: 100
              podReplacementPolicy: Failed
              podFailurePolicy:
                rules:
                  - action: FailJob
                    onExitCodes: {containerName: node, operator: In, values: [4]}
                  - action: FailIndex
                    onExitCodes: {containerName: node, operator: In, values: [3]}
                  # A container that cannot start counts no retry, and would be replaced for hours.
                  - action: FailJob
                    onExitCodes: {containerName: node, operator: In, values: [128]}
              template:
                spec:
                  restartPolicy: Never
                  terminationGracePeriodSeconds: 40
                  containers:
                    - name: node
                      image: nvcr.io/nvidia/jax:25.10-py3

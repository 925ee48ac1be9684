"""What the SSH and Slurm backends share: a connection to a host, a job's folder there, and the pipe."""

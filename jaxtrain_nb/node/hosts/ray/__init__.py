"""What runs on a Ray cluster: the driver, the actors, and a supervisor beside each.

The driver builds the datasets and a `JaxTrainer`. A supervisor owns its actor's output, because Ray's log
forwarding drops and repeats lines. It sends records and blobs to the driver, which stores them among its
logs. Ray offers no stream, so both ends poll.
"""

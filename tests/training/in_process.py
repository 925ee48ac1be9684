"""This process as the only rank of a job."""

from jaxtrain_nb.protocol.origins import Origin
from jaxtrain_nb.training import context, runs


def enter_job(storage, attempt=1, **origin):
    """Returns the job's context, and the list that it emits to."""
    leave_job()
    records = []
    job = context.JobContext(
        0,
        1,
        attempt,
        storage and str(storage),
        lambda record: records.append((record.kind, vars(record))),
        lambda reason: records.append(("busy", {"reason": reason})),
    )
    job.origin = Origin(**{"id": job.origin.id, **origin})
    context.activate(job)
    return job, records


def finish_job():
    """As when its function has returned."""
    for callback in list(context.current().on_return):
        callback()
    leave_job()


def leave_job():
    """As when it has failed, once its last save is whole."""
    if job := context.current():
        runs.current().wait()
        job.end()
    context.activate(None)


def said(records, kind="warning"):
    return "\n".join(data["message"] for each, data in records if each == kind)

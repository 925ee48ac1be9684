"""Waiting for a condition, in place of sleeping."""

import time

import psutil


def wait_until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def wait_for_line(job, text, ranks=1):
    """Wait until `text` is in as many lines of the job's log as there are `ranks`."""

    def printed():
        finished = job.status.finished
        found = sum(text in line for line in job.logs()) >= ranks
        assert found or not finished, f"the job ended first: {job.events()}\n" + "\n".join(job.logs())
        return found

    wait_until(printed)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

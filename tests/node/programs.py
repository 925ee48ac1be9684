"""Programs that are submitted from outside pytest, and so travel with their module."""

import os
import time


def fills_the_disk(then):
    print("before")
    time.sleep(0.3)
    with open(os.path.join(os.environ["JAXTRAIN_HOME"], "filler"), "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            pass
    for number in range(5000):
        print("while it is full", number)
    time.sleep(1)
    if then == "frees it":
        os.unlink(file.name)
    elif then == "sleeps":
        time.sleep(600)
    return "done"

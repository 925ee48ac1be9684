"""A bare worker for these tests. For each bundle named on stdin it forks, runs it and answers a line."""

import json
import os
import sys
import traceback
from pathlib import Path

import flax.linen
import flax.nnx  # noqa: F401
import optax  # noqa: F401

from jaxtrain_nb.shipping import program, results


def run(bundle, extra):
    os.chdir(bundle / "files")
    try:
        loaded = program.load(bundle)
        value = (loaded.extra(extra)(), loaded.run()) if extra else loaded.run()
        results.write_result(value, bundle / "result")
    except BaseException as error:
        report = [type(error).__name__, str(error), traceback.format_exc()]
        (bundle / "error").write_text(json.dumps(report))


for line in sys.stdin:
    folder, key = json.loads(line)
    if (pid := os.fork()) == 0:
        os.dup2(2, 1)
        run(Path(folder), key)
        os._exit(0)
    print(os.waitpid(pid, 0)[1], flush=True)

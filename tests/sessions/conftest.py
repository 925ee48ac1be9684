import os

import pytest


@pytest.fixture(scope="module")
def _session(kernel):
    kernel.session = f"local-{os.urandom(3).hex()}"
    kernel.run("import os, time, jax, jax.numpy as jnp, numpy as np")
    kernel.run(f"handle = jt.session({kernel.session!r}, nodes=2); handle.variables()")
    yield kernel.session
    kernel.run("%jaxtrain off\nhandle.close()")


@pytest.fixture
def ranks(kernel, _session):
    """Runs a cell in the module's session. `ranks.value` gives an expression's value, the same on both."""

    def run(cell, options="", **how):
        return kernel.run(f"%%jaxtrain --session {_session} {options}\n{cell}", **how)

    def value(expression):
        run(expression)
        first, second = kernel.value("(_job.result(0), _job.result(1))")
        assert first == second
        return first

    def interrupt(cell, once):
        request = kernel.start(f"%%jaxtrain --session {_session}\n{cell}")
        kernel.finish(request, until_text=once)
        kernel.manager.interrupt_kernel()
        ended = kernel.finish(request)
        assert ended.error_name == "KeyboardInterrupt", ended.error
        return ended

    run.value, run.interrupt = value, interrupt
    return run

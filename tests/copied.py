"""A program that needs a package of pure Python, which no test cluster has."""


def needs_equinox():
    import equinox
    import jax

    layer = equinox.nn.Linear(2, 1, key=jax.random.key(0))
    return float(layer(jax.numpy.ones(2))[0]), equinox.__file__


def check(job):
    here, _ = needs_equinox()
    for rank in range(2):
        value, file = job.result(rank)
        assert abs(value - here) < 1e-6
        assert "/packages/" in file

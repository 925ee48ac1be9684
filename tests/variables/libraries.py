"""Objects of the classes that notebooks really hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    """`make` gives the object. `probe` reads it as `x`, and `change` changes it in place, if anything can."""

    make: str
    probe: str
    change: str | None = None


PRELUDE = """
import argparse, array, collections, datetime, decimal, enum, fractions, io, pathlib, queue, re, threading
import equinox as eqx, flax.linen as nn, keras, optax, pandas as pd, tokenizers
import scipy.interpolate, scipy.sparse, scipy.spatial, scipy.stats
from flax import nnx
from flax.training.train_state import TrainState
from matplotlib import colors
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

def rows():
    return np.array([[0.0, 1.0], [1.0, 3.0], [2.0, 2.0], [4.0, 0.0]])

def leaves(tree):
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(tree)]

def figure():
    made = Figure()
    made.subplots().plot([1, 2, 3])
    return made

def tokenizer():
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return made

def linear():
    return nnx.Linear(2, 2, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))

def dense():
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, kernel_initializer="ones")])

def built_adam():
    made = keras.optimizers.Adam(0.5)
    made.build(dense().trainable_variables)
    return made

def read_only(values):
    values.flags.writeable = False
    return values

class Split(enum.Enum):
    TRAIN = 1
"""

SAMPLES = {
    "frame": Sample(
        "pd.DataFrame({'a': [1, 2], 'b': ['p', 'q']})", "x.to_dict(), x.dtypes", "x.loc[0, 'a'] = 7"
    ),
    "series": Sample(
        "pd.Series([1.0, 2.0], pd.date_range('2020', periods=2, tz='UTC'))",
        "x.to_dict(), x.index.freq",
        "x.iloc[0] = 7",
    ),
    "nullable": Sample("pd.array([1, None], 'Int64')", "x", "x[1] = 7"),
    "categorical": Sample("pd.Categorical(['p', 'q'], ordered=True)", "x", "x[0] = 'q'"),
    "multi_index": Sample("pd.MultiIndex.from_product([[1], ['p', 'q']])", "x", "x.names = ['a', 'b']"),
    "groups": Sample("pd.DataFrame({'a': [1, 1], 'b': [2, 3]}).groupby('a')", "x.sum().to_dict()"),
    "csr": Sample("scipy.sparse.csr_array(rows())", "x.toarray()", "x.data *= 2"),
    "lil": Sample("scipy.sparse.lil_array(rows())", "x.toarray()", "x[0, 0] = 7"),
    "dok": Sample("scipy.sparse.dok_array(rows())", "x.toarray()", "x[0, 0] = 7"),
    "distribution": Sample("scipy.stats.norm(1, 2)", "x.cdf(0.5)", "x.args = (3, 4)"),
    "kde": Sample("scipy.stats.gaussian_kde(rows()[:, 0])", "x(1.0)", "x.set_bandwidth(2.0)"),
    "spline": Sample("scipy.interpolate.CubicSpline(*rows().T)", "x(0.5)", "x.c[...] *= 2"),
    "kd_tree": Sample("scipy.spatial.KDTree(rows())", "x.query([1.0, 1.0])"),
    "regression": Sample(
        "LinearRegression().fit(rows(), [0, 1, 0, 1])", "x.coef_.round(6)", "x.fit(rows(), [3, 1, 0, 0])"
    ),
    "estimators": Sample(
        "make_pipeline(StandardScaler(), LinearRegression()).fit(rows(), [0, 1, 0, 1])",
        "x.predict(rows()).round(6)",
        "x.fit(rows() * 2, [3, 1, 0, 0])",
    ),
    "decision_tree": Sample(
        "DecisionTreeClassifier(random_state=0).fit(rows(), [0, 1, 0, 1])",
        "x.predict(rows())",
        "x.fit(rows(), [1, 1, 0, 0])",
    ),
    "figure": Sample(
        "figure()", "x.axes[0].get_title(), x.axes[0].lines[0].get_ydata()", "x.axes[0].set_title('loss')"
    ),
    "color_norm": Sample("colors.Normalize(0, 2)", "float(x(1.0))", "x.vmax = 4"),
    "nnx_module": Sample("linear()", "leaves(nnx.state(x))", "x.kernel[...] += 1"),
    "nnx_optimizer": Sample(
        "nnx.Optimizer(linear(), optax.adam(0.1), wrt=nnx.Param)", "leaves(nnx.state(x))", "x.step[...] += 1"
    ),
    "nnx_rngs": Sample("nnx.Rngs(0)", "int(x.default.count[...])", "x()"),
    "nnx_metric": Sample("nnx.metrics.Average()", "float(x.total[...])", "x.update(values=2.0)"),
    "linen_module": Sample(
        "nn.Dense(2, use_bias=False)", "x.apply({'params': {'kernel': rows()}}, rows().T)"
    ),
    "train_state": Sample(
        "TrainState.create(apply_fn=None, params={'w': jnp.ones(2)}, tx=optax.sgd(0.5))",
        "leaves(x.apply_gradients(grads=x.params))",
        "x.params['w'] += 1",
    ),
    "optax_state": Sample("optax.adam(0.1).init({'w': jnp.ones(2)})", "x", "x[0].mu['w'] += 1"),
    "optax_schedule": Sample("optax.linear_schedule(1.0, 0.0, 4)", "float(x(1))"),
    "equinox_module": Sample("eqx.nn.LayerNorm(2)", "leaves(x), x(jnp.arange(2.0))"),
    "keras_model": Sample("dense()", "x.get_weights()", "x.layers[0].bias.assign([1.0, 2.0])"),
    "keras_optimizer": Sample(
        "built_adam()", "[each.numpy().tolist() for each in x.variables]", "x.learning_rate = 0.25"
    ),
    "tokenizer": Sample("tokenizer()", "x.compile().encode('a b').ids", "x.add_tokens(['b'])"),
    "compiled_tokenizer": Sample("tokenizer().compile()", "x.encode('a b').ids"),
    "masked": Sample("np.ma.array([1, 2], mask=[0, 1], fill_value=9)", "x", "x[0] = np.ma.masked"),
    "structured": Sample("np.zeros(2, [('a', 'i4'), ('b', 'f8', 2)])", "x", "x['a'] = 7"),
    "records": Sample("np.rec.fromarrays([[1], [2.0]], names='a,b')", "x", "x.a[0] = 7"),
    "objects": Sample("np.array([[], {'a': 1}], object)", "x", "x[0].append(7)"),
    "dates": Sample("np.array(['2020-01-01'], 'M8[D]')", "x", "x += 1"),
    "strings": Sample("np.array(['p', 'qq'], np.dtypes.StringDType())", "x", "x[0] = 'longer' * 9"),
    "big_endian": Sample("np.arange(2, dtype='>i4')", "x.tolist()", "x += 1"),
    "bfloat16": Sample("np.ones(2, jnp.bfloat16)", "x", "x *= 2"),
    "scalar_array": Sample("np.array(1.0)", "x", "x += 1"),
    "empty_array": Sample("np.zeros((0, 3))", "x"),
    "fortran": Sample("np.asfortranarray(rows())", "x, x.flags.f_contiguous", "x[0] = 7"),
    "broadcast": Sample("np.broadcast_to(np.arange(2), (3, 2))", "x"),
    "read_only": Sample("read_only(rows())", "x"),
    "random_state": Sample("np.random.RandomState(0)", "x.get_state()[2:]", "x.randn()"),
    "deque": Sample("collections.deque([1, 2], 2)", "x", "x.append(3)"),
    "counter": Sample("collections.Counter('aab')", "x", "x.update('bb')"),
    "ordered": Sample("collections.OrderedDict(a=1, b=2)", "x", "x.move_to_end('a')"),
    "chain": Sample("collections.ChainMap({}, {'a': 1})", "x", "x['a'] = 2"),
    "typed_array": Sample("array.array('d', [1.0])", "x", "x.append(2.0)"),
    "byte_array": Sample("bytearray(b'ab')", "x", "x.extend(b'c')"),
    "text_buffer": Sample("io.StringIO('ab')", "x.getvalue(), x.tell()", "x.write('c')"),
    "byte_buffer": Sample("io.BytesIO(b'ab')", "x.getvalue(), x.tell()", "x.read(1)"),
    "arguments": Sample("argparse.Namespace(lr=1)", "x", "x.lr = 2"),
    "exception": Sample("ValueError('p')", "x, vars(x)", "x.add_note('q')"),
    "constants": Sample(
        "[decimal.Decimal('0.1'), fractions.Fraction(1, 3), datetime.date.min, pathlib.Path('p'), "
        "re.compile('p'), Split.TRAIN, float('nan')]",
        "x",
        "x.reverse()",
    ),
    "queue": Sample("queue.Queue()", "x.qsize()", "x.put(1)"),
    "event": Sample("threading.Event()", "x.is_set()", "x.set()"),
    "generator": Sample("(n for n in range(3))", "x.gi_suspended", "next(x)"),
}
# Any other sample must travel.
MAY_BE_REFUSED = {"queue", "event", "generator"}

"""Single calls across the breadth of NumPy and `math`, with their less usual arguments.

In a template, A and B are arrays of one shape, R and Q real ones, W and X whole numbers,
P positive numbers, M a mask, V and U vectors, S and T real scalars, I a small Python int,
D a dtype and Z an axis.
"""

from __future__ import annotations

import importlib.util
import re

from fuzz.expressions import DTYPES, Axis, Expressions


def _each(template: str, names: str) -> list[str]:
    return [template.replace("$", name) for name in names.split()]


_EXACT = [
    *_each("np.$(R)", "ceil trunc fabs positive isinf isfinite logical_not fix nan_to_num round"),
    *_each("np.$(A)", "ravel squeeze transpose flip fliplr flipud nonzero argwhere flatnonzero"),
    *_each("np.$(A)", "atleast_2d atleast_3d ones_like asfortranarray copy real imag diag shape"),
    *_each("np.$(A)", "count_nonzero any all diagonal triu rot90 diff ediff1d size isnan"),
    *_each("np.$(S)", "abs floor rint sign sqrt square negative asarray atleast_1d isnan array"),
    *_each("np.$(R, Q)", "fmod floor_divide remainder divmod logical_and logical_xor isclose"),
    *_each("np.$(R, S)", "add subtract multiply divide fmod less equal heaviside full_like"),
    *_each("np.$(S, T)", "add subtract multiply divide floor_divide remainder greater"),
    *_each("np.$(R, I)", "left_shift right_shift bitwise_and gcd lcm roll tile repeat triu take"),
    *_each("np.$(R, Q)", "left_shift right_shift gcd array_equal allclose append"),
    *_each("np.$([A, B])", "hstack vstack dstack column_stack stack concatenate array"),
    *_each("np.$(R, Z)", "argmax argmin any all expand_dims flip count_nonzero"),
    *_each("np.$(R, axis=Z, keepdims=True)", "argmax any count_nonzero"),
    *_each("(np.$(R, axis=Z) + 0)", "max min ptp nanmax nanmin sort nanargmax"),
    *_each("(np.$(W, axis=Z) + 0)", "sum nansum cumsum nancumsum"),
    *_each("(np.$(W) + 0)", "sum cumsum trace max ptp median"),
    *_each("(np.$.reduce(W, Z) + 0)", "add maximum logical_or logical_xor bitwise_and subtract"),
    *_each("(np.$.accumulate(R, Z) + 0)", "add subtract minimum multiply logical_and"),
    *_each("np.$.outer(V, U)", "add subtract less multiply"),
    *_each("(np.$(V, U) + 0)", "outer convolve correlate kron isin"),
    *_each("(np.$(W, X) + 0)", "vdot inner vecdot cross"),
    *_each("(np.einsum('$', W, X) + 0)", "...,... ...i,...i ij,ij->j ij,kj i,j ij,ij"),
    *_each("(S $ T)", "+ - * / // % < == & | ^ >>"),
    *_each("(I $ R)", "- / // % < & <<"),
    *_each("math.$(S)", "floor ceil trunc fabs isnan isfinite sqrt isqrt modf frexp"),
    *_each("math.$(S, T)", "fmod gcd isclose remainder lcm nextafter comb perm"),
    *_each("cmath.$(S)", "isnan isinf isfinite"),
    "math.ulp(S)", "math.ldexp(S, I)", "math.fsum(V)", "math.factorial(I)", "fade(np.nditer(R))",
    "fade(np.nditer(R, order='F'))", "np.vectorize(lambda a, b: a if a > b else b)(R, Q)",
    "np.vectorize(lambda a, b: (a // b, a < b))(W, I)", "np.vectorize(blend, [D])(R, y=S)",
    "np.vectorize(fade, signature='(i)->()')(R)", "np.apply_along_axis(fade, Z, R)",
    "np.apply_along_axis(lambda a, b: a[::-1] + b, Z, A, S)",
    "np.fromfunction(blend, (k, 3), dtype=D)",
    "np.piecewise(R, [M, Q > 0], [S, lambda a: -a, np.abs])",
    *_each("$(S)", "int float bool abs round complex"),
    *_each("$(V)", "sum max min any all len list sorted"),
    *_each("A[$]", "I I: :I I:I I:I:I ::I ...,I None,I ...,None I,... M M,None [0,-1] () ..."),
    *_each("A[$]", "p%2 ...,p%2 p%2,I I,p%2 p%2,p%2 p[:,None]%2,p%2 p%2,:,I I:,p%2 y: :y ::y"),
    *_each("A.$", "T mT flatten() flatten('F') ravel('K') reshape(-1,1) reshape(1,-1).T nbytes"),
    *_each("A.$", "swapaxes(0,Z) item(I) tolist() diagonal(I) conj() reshape(-1,order='F')"),
    "np.round(R, I)", "round(S, I)", "divmod(S, T)", "(np.clip(R, S, T) + 0)", "np.where(M)",
    "(np.clip(R, None, Q) + 0)", "np.where(M, S, T)", "np.where(M, I, A)", "np.arange(I, I, I)",
    "np.arange(I, n, dtype=D)", "np.arange(I, 9, 0.7)", "np.eye(k, m % 9, I, dtype=D)",
    "np.full((k, 2), I, D)", "np.array([S, T, I])", "np.array([[S, 1], [2.5, T]])",
    "np.diff(R, 2, Z)", "np.roll(A, I, Z)", "np.moveaxis(A, Z, 0)", "np.tile(A, (2, 1))",
    "np.pad(A, (1, 2), 'edge')", "np.pad(A, 2, 'wrap')", "np.pad(A, 2, 'reflect')",
    "np.pad(R, 1, constant_values=I)", "np.meshgrid(V, U)", "np.meshgrid(V, U, indexing='ij')",
    "np.take(A, p, Z, mode='clip')", "np.take(A, p, mode='wrap')", "np.bincount(p % 5)",
    "np.bincount(p % 5, p * 0.5, 7)", "np.searchsorted(np.sort(V), R)", "np.diag(V, I)",
    "np.searchsorted(np.sort(V), S, 'right')", "np.digitize(R, [-1, 0, 2])", "np.split(A, [1], Z)",
    "np.take_along_axis(A, R.argmax(Z, keepdims=True), Z)", "np.argsort(R, Z, 'stable')",
    "(W.sum(Z, where=M) + 0)", "(R.max(Z, initial=I) + 0)", "(W.sum(Z, np.float64) + 0)",
    "(W.sum(initial=I) + 0)", "np.add(R, Q, out=R.copy(), where=M)", "np.add(M, M, dtype=D)",
    "np.polyval([S, 2, T], R)", "np.choose(M * 1, [A, B])", "np.delete(A, I, Z)",
    "np.concatenate([A, B], None)", "np.zeros_like(A, D)", "np.select([M, ~M], [A, S])",
    "(np.tensordot(W, X, (Z, Z)) + 0)", "(W.T @ X + 0)", "np.indices((k, 2))", "np.gradient(W)",
    "(M + M)", "(M * R)", "M.sum(Z)", "M.mean(Z)", "M.cumsum()", "M.argmax(Z)", "(R ** 2)",
]  # fmt: skip
_ROUNDED = [
    *_each("np.$(R)", "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"),
    *_each("np.$(R)", "sinh cosh tanh arcsinh arccosh arctanh cbrt deg2rad degrees"),
    *_each("np.$(S)", "exp log sin tanh arccos"),
    *_each("math.$(S)", "exp log log2 log1p expm1 sin tan acos atanh cosh erf gamma radians"),
    *_each("math.$(S, T)", "atan2 hypot pow log"),
    *_each("np.$(R, Q)", "arctan2 hypot power float_power"),
    *_each("(R ** $)", "3 -1 0.5 -2 0 1 1.5 I S"),
    *_each("np.$(P, axis=Z)", "mean average nanmean linalg.norm"),
    *_each("np.$(P)", "mean linalg.norm trapezoid"),
    "(2 ** R)", "(S ** I)", "abs(A)", "np.angle(A)", "np.linspace(1, 9, n)", "np.logaddexp(P, P)",
    "np.interp(P, [0, 2, 5], [1, 3, 4])", "np.linalg.norm(P, 1, Z)", "np.average(P, Z, P)",
]  # fmt: skip
_ROUNDED += [
    *_each("math.$(np.max(P, initial=1))", "gamma lgamma"),
    *_each("cmath.$(S)", "sqrt exp log cos tanh asinh phase"),
    "math.hypot(S, T, I)", "math.dist((S, I), (T, 1))",
]  # fmt: skip
if importlib.util.find_spec("scipy"):
    _EXACT += _each("(scipy.sparse.$(W * 1.0) @ X.T + 0)", "csr_array csc_matrix coo_array")
    _ROUNDED += [
        *_each("scipy.special.$(P, Z)", "logsumexp softmax"),
        *_each("scipy.stats.$(R, S, P)", "norm.pdf norm.cdf expon.logpdf laplace.sf"),
        "scipy.stats.gamma(P, scale=S).cdf(R)", "scipy.stats.poisson.pmf(W, P)",
    ]  # fmt: skip
#: These are compiled only in a loop. All give NumPy's very bits.
_IN_LOOPS = [
    *_each("np.fft.$(W, axis=Z)", "fft ifft rfft irfft hfft"),
    *_each("np.fft.$(W)", "fftn rfftn irfftn fft2"),
    *_each("np.$(R, axis=Z)", "sort argsort median"),
    *_each("np.$(R, I, Z)", "partition argpartition"),
    *_each("np.$(R)", "unique median nanmedian argsort"),
    *_each("np.$(V, U)", "cov corrcoef histogram2d"),
    *_each("np.linalg.$(W[:4, :4])", "eigh eigvalsh svd qr slogdet inv det matrix_rank"),
    *_each("$.permutation(A)", "rng legacy"),
    *_each("$.choice(V, 5)", "rng legacy"),
    *_each("$.choice(V, k, replace=False)", "rng legacy"),
    "np.fft.fft(W, k, Z, 'ortho')", "np.unique(V, True, True, True)", "np.quantile(R, 0.3, Z)",
    "np.percentile(R, [0, 45, 100])", "np.quantile(R, S)", "np.argsort(R, Z, 'stable')",
    "np.linalg.lstsq(W[:5, :3], X[:5, 0])", "np.polyfit(V, U, 2)", "rng.permutation(n)",
]  # fmt: skip
#: Their work may be the square of their operands' size.
_SQUARE = re.compile(
    r"outer|kron|mesh|diag|tri|inner|einsum|tensordot|@|None\]|conv|correl|isin|p%2"
)


def call(names: Expressions, exact: bool, in_loop: bool = False) -> str:
    shape = names.shape()
    axis = str(names.rng.randrange(-len(shape), len(shape)))

    def vector() -> str:
        return whole((Axis(names.pick("mk")),))

    def whole(axes: tuple[Axis, ...]) -> str:
        """A wide integer may meet a float, and their products would then be rounded."""
        text = names.whole(axes, 0)
        may_meet = re.search(r"\b[XU]\b|float64", template)
        return f"({text} % 100)" if may_meet and names.kind(text) in "iu" else text

    def real() -> str:
        return names.real(shape, 0)

    fillers = {
        **dict.fromkeys("AB", lambda: names.any(shape, 0)),
        **dict.fromkeys("RQ", real),
        **dict.fromkeys("WX", lambda: whole(shape)),
        **dict.fromkeys("VU", vector),
        **dict.fromkeys("ST", lambda: names.real((), 0)),
        "P": lambda: f"(np.fmin(abs({real()}.astype(float)), 9) + 1)",
        "M": lambda: names.condition(shape, 0),
        "I": lambda: names.pick(["0", "1", "2", "(-1)", "(-2)", "k", "(-k)", "(n % 5 - 2)"]),
        "D": lambda: f"np.{names.pick(DTYPES)}",
        "Z": lambda: axis,
    }
    template = names.pick(_IN_LOOPS if in_loop else _EXACT if exact else _ROUNDED)
    if _SQUARE.search(template):
        sizes = "".join(x.length or x.size for x in shape)
        names.work.update([("", sizes * 2), ("", "mm"), ("", "nn")])
    return re.sub(r"(?<![\w.'])[A-Z](?![\w'])", lambda x: fillers[x[0]](), template)

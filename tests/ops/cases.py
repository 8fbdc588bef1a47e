"""Calls of every function in the table, over the operands of `comparison.operands`.

A group names the kinds of dtype for which its calls must compile whole. A case may
start with statements, each ended by "; ".
"""

import math

ALL, NUMBERS, REAL, INEXACT, FLOATS = "biufc", "iufc", "iuf", "fc", "f"
ORDERED = "biuf"
#: The case does not depend on the operands' dtype.
ONCE = ""


def _group(kinds, text):
    return kinds, [
        case.strip() for line in text.strip().splitlines() for case in line.split(" ## ")
    ]


GROUPS = {
    "creation": _group(ALL, """
        np.zeros((n, 2), v.dtype) ## np.ones(m.shape, order="F") ## np.full((2, n), e)
        np.zeros_like(m) ## np.ones_like(t, float) ## np.full_like(m, 1) ## np.empty_like(m).shape
        np.empty((n, 2)).shape ## np.ndarray((n, 2), np.int8).dtype ## np.full((2, 19), v)
        np.array(m) ## np.asarray(m) ## np.asanyarray(v, complex) ## np.array([v, w])
        np.array([[e, 1], [n, x]]) ## np.copy(m) ## m.copy() ## t.copy("F") ## np.array(v, ndmin=2)
        m.astype(complex) ## np.astype(m, bool) ## m.astype(m.dtype, copy=False)
        np.ascontiguousarray(m) ## np.asfortranarray(m) ## np.ascontiguousarray(e)
    """),
    "scalars": _group(ONCE, """
        np.bool(x) ## np.int8(n) ## np.uint8(n) ## np.int16(x) ## np.uint16(n) ## np.int32(i)
        np.uint32(n) ## np.int64(e) ## np.uint64(n)
        np.float16(x) ## np.float32(v) ## np.float64(n) ## np.complex64(x) ## np.complex128(e)
        int(e) ## float(n) ## complex(x, n) ## round(e) ## operator.index(i[0])
        math.sqrt(x) ## math.sin(x) ## math.cos(x) ## math.tan(x) ## math.atan(x) ## math.exp(x)
        math.atan2(x, n) ## math.asin(x) ## math.acos(x) ## math.expm1(x) ## math.log1p(x)
        math.log2(x) ## math.log10(x) ## math.sinh(x) ## math.cosh(x) ## math.tanh(x)
        math.asinh(x) ## math.acosh(n) ## math.atanh(x) ## math.hypot(x, n) ## math.pow(x, n)
        math.fmod(n, x) ## math.cbrt(x) ## math.exp2(x) ## math.erf(x) ## math.erfc(x)
        math.fabs(e) ## math.copysign(x, e) ## math.isnan(x) ## math.isinf(x) ## math.isfinite(x)
        math.floor(e) ## math.ceil(e) ## math.trunc(x) ## math.log(x) ## math.log(x, n)
        math.radians(x) ## math.degrees(x) ## math.gcd(n, 12) ## math.isqrt(n + 22)
    """),
    "math": _group(ONCE, """
        math.gamma(e) ## math.lgamma(x) ## math.remainder(e, x) ## math.nextafter(x, n)
        math.ulp(e)
        math.ldexp(e, n) ## math.frexp(e) ## math.modf(e) ## math.isclose(x, e, abs_tol=n)
        math.hypot(x, n, e) ## math.hypot(e) ## math.dist((x, n), [e, 1]) ## math.dist(short, v[:4])
        math.fsum(v) ## math.fsum([x, n, e]) ## math.gcd(n, 12, i[0]) ## math.lcm(n, 4, counts[0])
        math.factorial(n) ## math.perm(9, n) ## math.comb(n + 40, 20) ## math.comb(n, 5)
    """ + "math.fma(x, e, n)" * hasattr(math, "fma")),
    "cmath": _group(NUMBERS, """
        cmath.sqrt(e) ## cmath.exp(1j * e) ## cmath.log(e) ## cmath.log(e, n) ## cmath.log10(e)
        cmath.sin(e) ## cmath.cos(e) ## cmath.tan(e) ## cmath.sinh(e) ## cmath.cosh(e)
        cmath.tanh(e) ## cmath.asin(e) ## cmath.acos(e) ## cmath.atan(e) ## cmath.asinh(e)
        cmath.acosh(e) ## cmath.atanh(e * x) ## cmath.phase(e) ## cmath.polar(e) ## cmath.rect(n, x)
        cmath.isnan(e) ## cmath.isinf(e) ## cmath.isfinite(e) ## cmath.isclose(e, x, rel_tol=n)
    """),
    "ranges": _group(ONCE, """
        np.arange(n) ## np.arange(9, n, -2) ## np.arange(0, n, x) ## np.arange(n, dtype=np.uint8)
        np.arange(counts[0] + 2) ## np.arange(n, dtype=np.float32) ## np.arange(n, 0)
        np.linspace(0, x, 7) ## np.linspace(e, n, n, endpoint=False, retstep=True)
        np.linspace(np.float32(x), 2, 5) ## np.linspace(0, 10, 4, dtype=int) ## np.linspace(0, x, 1)
        np.logspace(0, x, 5) ## np.eye(n) ## np.eye(n, 5, -1, bool) ## np.identity(n)
        np.geomspace(x, 50, 6) ## np.ravel_multi_index((j, counts), (5, 7)) ## np.round(i * 17, -1)
        np.tri(n, 4, 1) ## np.indices((n, 4)) ## np.indices((2, n), sparse=True)
        np.mgrid[0:n, 1:9:2] ## np.mgrid[:n, 0:1:5j] ## np.mgrid[0:x:4j] ## np.mgrid[1:n]
        np.ogrid[:n, :x:0.25] ## np.ogrid[:n, :4, :2] ## np.ix_(i, counts)
        np.unravel_index(m.argmax(), m.shape) ## np.bincount(counts) ## np.bincount(counts, None, 9)
    """),
    "matrices": _group(ALL, """
        np.tril(m) ## np.triu(t, 1) ## np.triu(s, -n) ## np.diag(v) ## np.diag(short, -n)
        np.diag(m, 2) ## np.diagonal(t, 1, 1, 2) ## m.diagonal(-1) ## np.trace(s) ## t.trace(1)
        c = m.copy(); np.fill_diagonal(c, e); c ## c = s.copy(); np.fill_diagonal(c, v[:5]); c
        np.meshgrid(v, short) ## np.meshgrid(v, short, i, indexing="ij", sparse=True)
    """),
    "views": _group(ALL, """
        m.T ## np.transpose(t, (1, 2, 0)) ## t.transpose(0, 2, 1) ## t.mT ## np.matrix_transpose(m)
        m.reshape(-1) ## np.reshape(t, (10, 19)) ## m.reshape(19, 5, order="F") ## m.ravel()
        np.ravel(t) ## m.ravel("F") ## m.flatten() ## t.flatten("F") ## np.expand_dims(m, (0, 2))
        np.squeeze(m[:1, None]) ## m[:, :1].squeeze(1) ## np.squeeze(m) ## np.moveaxis(t, 0, -1)
        np.swapaxes(t, 0, 2) ## m.swapaxes(0, 1) ## np.flip(m) ## np.flip(t, 1) ## np.flipud(m)
        np.fliplr(m) ## np.rot90(m) ## np.rot90(t, n, (1, 2)) ## np.rot90(m, 2) ## m.view()
        np.broadcast_to(v, (n, 19)) ## np.atleast_1d(e, v) ## np.atleast_2d(v) ## np.atleast_3d(v)
        np.lib.stride_tricks.sliding_window_view(m, n, axis=1) ## np.real(m)
        np.lib.stride_tricks.sliding_window_view(m, (2, n)) ## m.conj() ## e.conjugate()
        np.ndim(t) ## np.shape(m) ## np.size(m) ## np.size(m, 1) ## np.isscalar(e) ## np.isscalar(v)
        np.iscomplexobj(v) ## np.isrealobj(v) ## np.split(m, [2, n], 1) ## np.split(t, 2)
        np.array_split(v, 4) ## np.hsplit(m, [4]) ## np.vsplit(t, 2) ## np.imag(v * 1j)
    """),
    "joining": _group(ALL, """
        np.concatenate((m, p)) ## np.concatenate([m, s], axis=1) ## np.concatenate(([x], v))
        np.concatenate((m, v), axis=None) ## np.stack((m, p), -1) ## np.stack([v, w])
        np.hstack((v, e, i)) ## np.hstack([m, s]) ## np.vstack((v, m)) ## np.dstack((m, p))
        np.column_stack((v, w)) ## np.column_stack((v, m.T)) ## np.append(m, e)
        np.append(m, p, axis=0) ## np.roll(v, n) ## np.roll(m, -1, 1) ## np.roll(m, 23)
        np.roll(t, (1, -n), (0, 2)) ## np.fft.fftshift(m) ## np.fft.ifftshift(t, 2)
        np.stack((v, i), dtype=complex)
    """),
    "repeating": _group(ALL, """
        np.tile(v, n) ## np.tile(m, (2, 1)) ## np.tile(short, (2, n)) ## np.repeat(v, n)
        m.repeat(2, axis=0) ## np.repeat(v, counts) ## np.repeat(m, counts, 1) ## np.repeat(e, n)
        np.pad(v, n) ## np.pad(m, ((1, 0), (2, n)), constant_values=1) ## np.pad(m, 1, "edge")
        np.pad(m, (2, 1), "wrap") ## np.pad(m, 2, mode="reflect") ## np.pad(v, (n, 0), "symmetric")
        np.pad(m, 1, constant_values=((0, 1), (1, 0)))
    """),
    "reading": _group(ALL, """
        v[i] ## m[i] ## m[:, i] ## m[j, i] ## t[:, i, counts] ## t[1, :, i] ## t[..., [0, 2]]
        v[mask] ## m[:, mask] ## m[grid] ## t[:, grid] ## m.T[mask, None]
        np.take(m, i) ## m.take(j, axis=1) ## np.take(v, n) ## np.take(v, i * 9, mode="wrap")
        np.take(m, i * 9, 0, mode="clip") ## np.take_along_axis(m, j, 1)
        np.compress(mask, m, 1) ## v.compress(mask) ## np.extract(grid, m)
        np.where(grid, m, v) ## np.select([grid, mask], [m, 1], e) ## np.where(mask)
        np.flatnonzero(np.repeat(counts, 40)) ## np.flatnonzero(np.tile(mask, 9))
        np.nonzero(v) ## m.nonzero() ## np.flatnonzero(m) ## np.argwhere(t) ## np.count_nonzero(m)
        np.count_nonzero(m, axis=0)
    """),
    "writing": _group(ALL, """
        c = v.copy(); c[i] = w; c ## c = m.copy("K"); c[:, i] = e; c ## c = v.copy(); c.fill(e); c
        c = m.copy("K"); c[grid] = e; c ## c = m.copy("K"); c[grid] = p[grid]; c
        c = v.copy(); c[i] += w; c ## c = v.copy(); np.add.at(c, i, w); c
        c = v.copy(); np.put(c, i, w); c ## c = m.copy(); c.put(i, e); c
        c = m.copy("K"); np.putmask(c, grid, p); c ## c = m.copy(); np.copyto(c, v, where=grid); c
        c = m.copy(); np.copyto(c, e); c ## c = m.copy(); np.put_along_axis(c, j, p, 1); c
    """),
    "masks": _group(NUMBERS, """
        c = v.copy(); c[mask] += w[mask] * 2; c ## c = m.copy(); c[grid] *= e; c
        c = v.copy(); c[~mask] = w[~mask] - c[~mask]; c ## v[mask].sum() ## m[grid].mean()
        (v[mask] * w[mask]).sum() ## c = v.copy(); a = c[mask]; c += 1; c[mask] = a; c
        c = v.copy(); a = w[mask]; a[0] = 7; c[mask] = a; c ## np.sum(1 / (counts[counts > 0] * x))
        c = v.copy(); k = mask.copy(); a = w[k]; k[...] = k[::-1]; c[k] = a; c
        c = v.copy(); a = c[mask]; a += 1; c[mask] = a; (a, c) ## v[mask].any() ## v[~mask].all()
        k = mask.copy(); k[k] = v[k] != e; k ## c = v.copy(); c[mask] = c[::-1][mask]; c
        c = v * 1.0; c[counts > 0] = x / counts[counts > 0]; c ## (v[~mask], w[~mask], len(v[mask]))
        c = v.copy(); c[v > w] = c[v > w] / w[v > w]; c ## (v[mask] + counts[mask]).sum()
        k = mask.copy(); a = ~k; k[0] ^= True; (v[a], v[~k])
    """),
    "searching": _group(REAL, """
        np.searchsorted(ordered, m) ## ordered.searchsorted(ordered, "right")
        np.searchsorted(ordered, x) ## np.searchsorted(w, e, side="right")
        np.searchsorted(np.repeat(ordered, 3), m, 'right') ## np.searchsorted(np.arange(40), v * 9)
        np.digitize(m, ordered) ## np.digitize(v, [0, 1, 2], right=True)
        np.interp(m, ordered, w) ## np.interp(x, ordered, w, left=0, right=n)
        np.bincount(counts, v) ## np.histogram(m) ## np.histogram(v, n, (-1, 2), density=True)
        np.histogram(m, 4, weights=j * x)
        np.histogram(m, ordered) ## np.histogram(v, bins=[0, 1, 2.5])
    """),
    "totals": _group(ALL, """
        m.sum() ## np.sum(t, (0, 2), keepdims=True) ## np.sum(m, 0, complex) ## short.prod()
        np.prod(s, axis=1) ## m.sum(1, where=grid, initial=1) ## np.add.reduce(t, 1) ## m.any(0)
        np.any(v) ## np.all(m, axis=1, where=grid) ## m.all() ## m.mean() ## np.mean(t, 1)
        np.mean(m, 1, where=grid) ## m.var(0) ## np.var(t, ddof=1) ## np.std(m, 1, keepdims=True)
        v.std() ## np.average(m) ## np.average(m, 1, counts) ## np.average(m, weights=j)
        np.nansum(m, 0) ## np.nanprod(short) ## np.nanmean(m, 1) ## np.nanvar(m, 1, ddof=1)
        np.nanstd(m) ## np.average(m, 0, returned=True) ## np.average(m, 1, counts, returned=True)
    """),
    "extremes": _group(ORDERED, """
        m.min() ## np.min(t, 1) ## np.amin(v) ## m.max(0, keepdims=True) ## np.max(t, (0, 1))
        np.amax(m, 1, initial=1, where=grid) ## np.maximum.reduce(m) ## m.argmin() ## t.argmax(1)
        np.argmin(m, 0, keepdims=True) ## np.argmax(v) ## np.ptp(m * 1, 1) ## np.nanmin(m, 1)
        np.nanmax(m) ## np.nanargmin(m) ## np.nanargmax(m, 1) ## np.maximum.accumulate(m, 1)
        np.clip(m, 0, 1) ## m.clip(max=e) ## np.clip(m, v, None) ## (v[mask] * 2).max()
        m[grid].min()
    """),
    "scans": _group(NUMBERS, """
        np.cumsum(m) ## t.cumsum(1) ## np.cumprod(short) ## s.cumprod(0) ## np.nancumsum(m, 1)
        np.nancumprod(short) ## np.add.accumulate(m) ## np.diff(m) ## np.diff(t, 2, 1)
        np.diff(m, prepend=0, append=p[:, :2]) ## np.gradient(m) ## np.gradient(v, x, edge_order=2)
        np.gradient(t, x, 2, axis=(0, 2)) ## np.trapezoid(m, w) ## np.trapezoid(m, dx=x, axis=0)
    """),
    "elements": _group(NUMBERS, """
        np.angle(m) ## np.angle(e, deg=True) ## np.isclose(m, p, atol=1) ## np.isclose(v, x, x)
        np.isclose(v, v, equal_nan=True) ## np.allclose(v, v + 1e-9) ## np.array_equal(m, p)
        np.array_equal(v, v) ## np.array_equal(v, short) ## np.polyval(short, m)
        np.polyval([1, x, 2], e) ## np.subtract.outer(v, s) ## np.outer(m, short)
    """),
    "rounding": _group(FLOATS, """
        np.round(m) ## m.round(2) ## np.around(v * 100, -1) ## np.round(e, 1) ## np.round(j, 1)
        np.modf(m) ## np.sinc(m) ## np.nan_to_num(m) ## np.nan_to_num(e, nan=x, posinf=n)
        np.isposinf(m) ## np.isneginf(v) ## m.view(f"i{m.itemsize}")
    """),
    "products": _group(NUMBERS, """
        s @ m ## m @ v ## v @ w ## np.matmul(s, t.copy()) ## np.dot(m, p.T)
        c = s.copy(); np.dot(m, p.T, out=c); c ## np.vecdot(m.copy(), v.copy())
        np.tensordot(m, p) ## np.tensordot(v, short, 0) ## np.tensordot(v, m, (0, 1))
        v.dot(m.T) ## np.inner(m, p)
        np.vdot(m, p) ## np.tensordot(t, m) ## np.tensordot(t, s, ([1], [0])) ## np.dot(v, x)
        np.kron(s.copy(), m.copy()) ## np.cross(xyz, xyz[::-1]) ## np.cross(xyz[0], [1, 0, x])
        np.convolve(v, short) ## np.convolve(short, v, "same") ## np.correlate(v, short)
        np.correlate(v, short, "same") ## np.convolve(np.tile(v, 300), w)
    """),
    "einsum": _group(ALL, """
        np.einsum("ij,ij->j", m, p) ## np.einsum("ij,kj", m, p) ## np.einsum("ii", s)
        np.einsum("...j,j->...", t, v) ## np.einsum("i,j->ji", v, short) ## np.einsum("bij->jb", t)
        np.einsum("ij,jk,k->i", s, m, v) ## np.einsum("ij,ij->ij", m, p[:1])
    """),
    "norms": _group(NUMBERS, """
        np.linalg.norm(t) ## np.linalg.norm(m, axis=0, keepdims=True) ## np.linalg.norm(v, 1)
        np.linalg.norm(m, np.inf, 1) ## np.linalg.norm(v, n) ## np.linalg.norm(m, "fro")
        np.linalg.norm(m, 1) ## np.linalg.norm(v, 0) ## np.linalg.norm(t, np.inf, (1, 2))
    """),
}  # fmt: skip

#: These have a lowering only inside a loop. `pd` is positive definite, and `ties` has many.
IN_LOOPS = {
    "fft": _group(NUMBERS, """
        np.fft.fft(v) ## np.fft.ifft(m, 32) ## np.fft.fft(m, n, 0, "ortho") ## np.fft.irfft(v)
        np.fft.irfft(m, 7, norm="forward") ## np.fft.fft2(t) ## np.fft.ifft2(m, (4, -1))
        np.fft.fftn(t, axes=(2, 0)) ## np.fft.ifftn(m) ## np.fft.irfft2(m) ## np.fft.irfftn(t)
        np.fft.hfft(v) ## np.fft.fftfreq(len(v), x) ## np.fft.fftfreq(8) ## np.fft.rfftfreq(n, x)
    """),
    "rfft": _group(REAL, """
        np.fft.rfft(v) ## np.fft.rfft(m, 8, norm="ortho") ## np.fft.rfft(v, counts[0] + 1)
        np.fft.rfft2(m) ## np.fft.rfftn(t) ## np.fft.ihfft(v) ## np.fft.rfft(v[:1])
    """),
    "sorts": _group(ALL, """
        np.sort(v) ## np.sort(m, 0) ## np.sort(t, None, "stable") ## np.sort(v[:0])
        np.argsort(ties) ## ties.argsort(stable=True) ## np.argsort(t, 1)
        c = m.copy(); c.sort(); c
        np.partition(ties, n) ## np.partition(m, [1, -1], 0) ## np.argpartition(ties, -n)
        m.argpartition(2, 0) ## c = v.copy(); c.partition(4); c
    """),
    "unique": _group(ORDERED, """
        np.unique(m) ## np.unique(v[:0], return_counts=True) ## np.unique(ties, True, True, True)
        np.unique(v, return_inverse=True)
    """),
    "medians": _group(REAL, """
        np.median(v) ## np.median(short) ## np.median(m, 0) ## np.median(m, 1, keepdims=True)
        np.median(t.copy(), 0) ## np.median(ties) ## np.nanmedian(m) ## np.median(v[mask])
    """),
    "quantiles": _group(REAL, """
        np.quantile(v, 0.1) ## np.quantile(m, x, 0) ## np.percentile(m, [0, 2.5, 100])
        np.percentile(ties, 30) ## np.quantile(v, np.float64(x), keepdims=True)
        np.quantile(v[:1], x) ## np.quantile(v, [0.3, x], method="nearest")
        np.percentile(m, 40, 1, method="lower") ## np.quantile(v, x, method="higher")
        np.nanquantile(m.astype(float), x) ## np.nanpercentile(v.astype(float), [5, 50])
    """),
    "moments": _group(REAL, """
        np.cov(m) ## np.cov(v) ## np.cov(v, w, bias=True) ## np.cov(m.T, rowvar=False, ddof=n)
        np.cov(m, p, False) ## np.corrcoef(v, w) ## np.corrcoef(m, rowvar=False) ## np.corrcoef(v)
    """),
    "fits": _group(ONCE, """
        np.polyfit(v, w, 1) ## np.polyfit(v + 9, m.T, n, w=w) ## np.polyfit(counts, v, 0, 1e-9, w=v)
        np.histogram2d(v, w) ## np.histogram2d(v, w, (n, ordered), density=True)
        np.histogram2d(v, i, 4, [[-1, x], (0, 2)], weights=w) ## np.histogram2d(v, w, ordered)
    """),
    "solves": _group(NUMBERS, """
        np.linalg.inv(s) ## np.linalg.det(s) ## np.linalg.cholesky(pd) ## np.linalg.solve(s, m)
        np.linalg.cholesky(pd, upper=True) ## np.linalg.solve(s, counts[:5]) ## np.linalg.slogdet(s)
        np.linalg.eigh(s) ## np.linalg.eigh(np.array([s, pd]), "U") ## np.linalg.eigvalsh(pd)
        np.linalg.eig(s * 1j) ## np.linalg.eigvals(s * 1j) ## np.linalg.slogdet(0 * s)
    """),
    "factors": _group(NUMBERS, """
        np.linalg.svd(xyz) ## np.linalg.svd(t.copy(), False) ## np.linalg.svdvals(m)
        np.linalg.qr(xyz) ## np.linalg.qr(xyz, "complete") ## np.linalg.qr(m, "r")
        np.linalg.lstsq(m.T, v) ## np.linalg.lstsq(m, s, 1e-3) ## np.linalg.lstsq(0 * m.T, p.T)
        np.linalg.matrix_rank(m) ## np.linalg.matrix_rank(s, x) ## np.linalg.cond(s)
    """),
    "powers": _group(NUMBERS, """
        np.linalg.pinv(xyz) ## np.linalg.pinv(m, 0.6) ## np.linalg.matrix_power(s, n)
        np.linalg.matrix_power(pd, -2) ## np.linalg.matrix_power(s, 5)
        np.linalg.matrix_power(s, 1) ## np.linalg.multi_dot([s, m, p.T]) ## np.linalg.norm(m, 2)
        np.linalg.norm(xyz, "nuc") ## np.linalg.norm(s, -2)
    """),
}  # fmt: skip

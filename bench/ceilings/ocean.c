/* ocean_tracer_step: each thread goes once through its planes along x, with rings of a few planes. */

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EACH(p, from, to) _Pragma("omp simd") for (long p = from; p < to; p++)
enum { RING = 4, HALO = 2 };

/* One plane of each field, with the time levels apart. */
typedef struct { double *now[2], *old[2], *wet, *rho, *vertical; } Plane;

typedef struct {
    double *tracers[2], *u, *v, dy, dt;
    const char *wet;
    /* The spacings at each point of a plane, and 1 where there is a level above or below it. */
    double *dx, *dz, *has_above, *has_below;
    long nx, ny, nz, size, now, before, after;
} Ocean;

static inline double least(double a, double b) { return a < b ? a : b; }
static inline double most(double a, double b) { return a > b ? a : b; }

/* 0.5 * (1 + tanh(z)) is 1 / (1 + exp(-2 z)). The C library's functions would not vectorise. */
static inline double taper(double slope) {
    double x = least(-2 * (2e-3 - fabs(slope)) / 1e-3, 600);
    double shifted = x * 1.4426950408889634 + 0x1.8p52, n = shifted - 0x1.8p52, scale, sum = 1;
    double rest = x - n * 0.6931471803691238 - n * 1.9082149292705877e-10;
#pragma GCC unroll 12
    for (int k = 12; k > 0; k--) sum = 1 + sum * (rest * (1.0 / k));
    uint64_t bits;
    memcpy(&bits, &shifted, 8), bits = (bits + 1023) << 52, memcpy(&scale, &bits, 8);
    return 1 / (1 + sum * scale);
}

static inline double mixing(double across, const double *near, const double *far, long p) {
    return 250 * taper(-across / least(near[p], -1e-6)) + 250 * taper(-across / least(near[p - 1], -1e-6)) +
           250 * taper(-across / least(far[p], -1e-6)) + 250 * taper(-across / least(far[p - 1], -1e-6));
}

/* The flux between the middle two of four cells, `t`, of which `w` says which are wet. */
static inline double advected(double t0, double t1, double t2, double t3, double w0, double w1,
                              double w2, double w3, double velocity, double courant) {
    double behind = (t1 - t0) * (w0 * w1), here = (t2 - t1) * (w1 * w2), ahead = (t3 - t2) * (w2 * w3);
    double speed = velocity * (w1 * w2);
    double ratio = (speed > 0 ? behind : ahead) / (fabs(here) < 1e-20 ? 1e-20 : here);
    double limiter = most(0, most(least(1, 2 * ratio), least(2, ratio)));
    return 0.5 * speed * (t2 + t1) - 0.5 * fabs(speed) * (1 - limiter * (1 - fabs(speed) * courant)) * here;
}

/* Takes a plane from `*memory`, which is zeroed, with a column to spare on each side. */
static double *take(double **memory, const Ocean *o) {
    return (*memory += o->size + 2 * o->nz) - o->size - o->nz;
}

static void load(const Ocean o, Plane to, long i) {
    long first = (i + o.nx) % o.nx * o.size;
    for (int t = 0; t < 2; t++) {
        const double *from = o.tracers[t] + 3 * first;
        double *now = to.now[t], *old = to.old[t];
        EACH(p, 0, o.size) now[p] = from[3 * p + o.now], old[p] = from[3 * p + o.before];
    }
    const double *temp = to.now[0], *salt = to.now[1];
    EACH(p, 0, o.size) {
        double warmth = temp[p] - 10;
        to.wet[p] = o.wet[first + p];
        to.rho[p] = 1027 * (1 - 1.7e-4 * warmth - 5e-6 * (warmth * warmth) + 7.6e-4 * (salt[p] - 35));
    }
    memcpy(to.wet + o.size, to.wet, o.nz * sizeof(double));
    EACH(p, 0, o.size)
    to.vertical[p] = to.wet[p] * to.wet[p + 1] * o.has_above[p] * (to.rho[p + 1] - to.rho[p]) / o.dz[p];
}

/* The mixing and the fluxes through the faces between b and c: east of plane i, or north in it. */
static void faces(const Ocean o, Plane a, Plane b, Plane c, Plane d, long i, int is_north,
                  double *kappa, double *flux[2]) {
    long is_inside = i >= 1 && i < o.nx - 2, from = o.nz, to = is_inside ? o.size - 2 * o.nz : from;
    long mixed = is_north ? o.size - o.nz : i < o.nx - 1 ? o.size : 0;
    const double *velocity = (is_north ? o.v : o.u) + 3 * i * o.size + o.now;
    EACH(p, 0, o.size) kappa[p] = 50 * b.wet[p] * c.wet[p];
    EACH(p, from, to) {
        double across = (c.rho[p] - b.rho[p]) / (is_north ? o.dy : o.dx[p]);
        kappa[p] = most(mixing(across, b.vertical, c.vertical, p) * o.has_below[p], 50) * b.wet[p] * c.wet[p];
    }
    for (int t = 0; t < 2; t++) {
        const double *t0 = a.now[t], *t1 = b.now[t], *t2 = c.now[t], *t3 = d.now[t];
        const double *near = b.old[t], *far = c.old[t];
        double *out = flux[t];
        memset(out, 0, from * sizeof(double)), memset(out + to, 0, (o.size - to) * sizeof(double));
        EACH(p, from, to)
        out[p] = advected(t0[p], t1[p], t2[p], t3[p], a.wet[p], b.wet[p], c.wet[p], d.wet[p],
                          velocity[3 * p], o.dt / (is_north ? o.dy : o.dx[p]));
        EACH(p, 0, mixed) out[p] -= kappa[p] * (far[p] - near[p]) / (is_north ? o.dy : o.dx[p]);
    }
}

static Plane moved(Plane x, long by) {
    return (Plane){{x.now[0] + by, x.now[1] + by}, {x.old[0] + by, x.old[1] + by},
                   x.wet + by, x.rho + by, x.vertical + by};
}

/* Steps one tracer in plane i. Returns the heat in that plane, for the temperature. */
static double step(const Ocean o, Plane b, long i, int t, const double *west, const double *east,
                   const double *north, double *up, double *after) {
    const double *old = b.old[t], *now = b.now[t];
    double *out = o.tracers[t] + 3 * i * o.size, has_west = i > 0, heat = 0;
    EACH(p, 0, o.size) {
        double kappa = (b.rho[p + 1] > b.rho[p] ? 1e-2 : 1e-5) * b.wet[p] * b.wet[p + 1] * o.has_above[p];
        up[p] = -kappa * (old[p + 1] - old[p]) / o.dz[p];
    }
    EACH(p, 0, o.size) {
        double change = -(east[p] - west[p]) / o.dx[p] * has_west;
        change -= (p >= o.nz) * ((north[p] - north[p - o.nz]) / o.dy);
        after[p] = (old[p] + 2 * o.dt * (change - up[p] / o.dz[p] + up[p - 1] / o.dz[p])) * b.wet[p];
    }
    for (long p = 0; p < o.size; p++) {
        out[3 * p + o.after] = after[p];
        out[3 * p + o.now] = now[p] + 0.05 * (after[p] - 2 * now[p] + old[p]);
    }
    if (t) return 0;
    for (long p = o.nz - 1; p < o.size; p += o.nz)
        if (b.wet[p] && after[p] < -1.8) out[3 * p + o.after] = after[p] = -1.8;
#pragma omp simd reduction(+ : heat)
    for (long p = 0; p < o.size; p++) heat += after[p] * o.dx[p] * o.dy * o.dz[p];
    return heat;
}

static double band(const Ocean o, long first, long end, double *profile) {
    double *block = calloc(64 * (o.size + 2 * o.nz), sizeof(double)), *memory = block, heat = 0;
    Plane planes[RING + HALO];
    for (Plane *x = planes; x < planes + RING + HALO; x++) {
        for (int t = 0; t < 2; t++) x->now[t] = take(&memory, &o), x->old[t] = take(&memory, &o);
        x->wet = take(&memory, &o), x->rho = take(&memory, &o), x->vertical = take(&memory, &o);
    }
    double *east[2][2], *north[2], *kappa = take(&memory, &o), *up = take(&memory, &o);
    for (int t = 0; t < 2; t++)
        east[0][t] = take(&memory, &o), east[1][t] = take(&memory, &o), north[t] = take(&memory, &o);
#define AT(i) planes[(i) >= end ? RING + (i) - end : ((i) + RING) % RING]
    /* The neighbours are about to overwrite the planes around this band. */
    for (long k = 0; k < HALO; k++) load(o, AT(first - 1 - k), first - 1 - k), load(o, AT(end + k), end + k);
    if (first < end) load(o, AT(first), first);
#pragma omp barrier
    for (long i = first - 1; i < end; i++) {
        if (i + 2 < end) load(o, AT(i + 2), i + 2);
        if (i >= 0) faces(o, AT(i - 1), AT(i), AT(i + 1), AT(i + 2), i, 0, kappa, east[i & 1]);
        if (i < first) continue;
        for (long p = 0; p < o.size; p += o.nz) EACH(k, 0, o.nz) profile[k] += kappa[p + k];
        Plane b = AT(i);
        faces(o, moved(b, -o.nz), b, moved(b, o.nz), moved(b, 2 * o.nz), i, 1, kappa, north);
        for (int t = 0; t < 2; t++) heat += step(o, b, i, t, east[~i & 1][t], east[i & 1][t], north[t], up, kappa);
    }
    free(block);
    return heat;
}

/* Returns the heat, and adds the mixing along x at each level to `profile`. */
double ocean(double *temp, double *salt, double *u, double *v, const char *wet, const double *dx,
             double dy, const double *dz, double dt, long now, long nx, long ny, long nz, double *profile) {
    long size = ny * nz;
    double *tables = malloc(4 * size * sizeof(double)), heat = 0;
    Ocean o = {{temp, salt}, u, v, dy, dt, wet, tables, tables + size, tables + 2 * size, tables + 3 * size,
               nx, ny, nz, size, now, (now + 2) % 3, (now + 1) % 3};
    for (long p = 0; p < size; p++)
        o.dx[p] = dx[p / nz], o.dz[p] = dz[p % nz], o.has_above[p] = p % nz < nz - 1, o.has_below[p] = p % nz > 0;
#pragma omp parallel reduction(+ : heat, profile[:nz])
    {
        long me = omp_get_thread_num(), team = omp_get_num_threads();
        heat += band(o, nx * me / team, nx * (me + 1) / team, profile);
    }
    free(tables);
    return heat;
}

/* plate_cooling and tissue_diffusion: two buffers, tiled over time. Also a plain copy. */

#include <omp.h>
#include <string.h>

typedef struct {
    double *grids[2];
    long rows, columns, depth;
    double centre, neighbour;
} Problem;

/* Computes row i of grids[(step + 1) % 2] from the other grid. */
typedef void Row(const Problem *, long step, long i);

/* Each thread takes a band of rows through `tile` steps as a wavefront, then fills in one seam. */
static void run_tiled(const Problem *p, Row *row, long steps, long tile) {
    long inner = p->rows - 2;
#pragma omp parallel num_threads(inner < 2 * tile * omp_get_max_threads() ? 1 : omp_get_max_threads())
    {
        long me = omp_get_thread_num(), team = omp_get_num_threads();
        long low = 1 + inner * me / team, high = 1 + inner * (me + 1) / team;
        for (long first = 0; first < steps; first += tile) {
            long count = steps - first < tile ? steps - first : tile;
            for (long front = low; front < high + count; front++)
                for (long t = 0; t < count; t++)
                    if (front - t >= low + t * (me > 0) && front - t < high - t * (me < team - 1))
                        row(p, first + t, front - t);
#pragma omp barrier
            for (long t = 1; me > 0 && t < count; t++)
                for (long i = low - t; i < low + t; i++) row(p, first + t, i);
#pragma omp barrier
        }
    }
}

static void plate_row(const Problem *p, long step, long i) {
    long m = p->columns;
    const double *restrict u = p->grids[step % 2] + i * m, centre = p->centre, r = p->neighbour;
    double *restrict v = p->grids[1 - step % 2] + i * m;
    for (long j = 1; j < m - 1; j++)
        v[j] = centre * u[j] + r * (u[j + m] + u[j - m] + u[j + 1] + u[j - 1]);
}

static void tissue_plane(const Problem *p, long step, long i) {
    long m = p->depth, plane = p->columns * m;
    const double kept = p->centre, fourier = p->neighbour;
    for (long j = 1; j < p->columns - 1; j++) {
        const double *restrict u = p->grids[step % 2] + i * plane + j * m;
        double *restrict v = p->grids[1 - step % 2] + i * plane + j * m;
        for (long k = 1; k < m - 1; k++) {
            double sum = u[k + plane] + u[k - plane] + u[k + m] + u[k - m] + u[k + 1] + u[k - 1];
            v[k] = kept * u[k] + fourier * (sum - 6 * u[k]);
        }
    }
}

void copy(double *target, const double *source, long size) {
#pragma omp parallel for
    for (long start = 0; start < size; start += 4096)
        memcpy(target + start, source + start, 8 * (size - start < 4096 ? size - start : 4096));
}

/* The result is in `u` if `steps` is even, and otherwise in `v`. Returns its maximum. */
double plate(double *u, double *v, long rows, long columns, double r, long steps) {
    Problem p = {{u, v}, rows, columns, 1, 1 - 4 * r, r};
    copy(v, u, rows * columns);
    run_tiled(&p, plate_row, steps, 14);
    const double *last = p.grids[steps % 2];
    double most = last[0];
#pragma omp parallel for simd reduction(max : most)
    for (long k = 0; k < rows * columns; k++) most = last[k] > most ? last[k] : most;
    return most;
}

/* The result is in `c`. Returns its sum, and counts its elements above 0.1. */
double tissue(double *c, double *spare, long rows, long columns, long depth, double fourier,
              double clearance, long steps, long *above) {
    Problem p = {{c, spare}, rows, columns, depth, 1 - clearance, fourier};
    long size = rows * columns * depth, count = 0;
    copy(spare, c, size);
    run_tiled(&p, tissue_plane, steps, 8);
    if (steps % 2) copy(c, spare, size);
    double sum = 0;
#pragma omp parallel for simd reduction(+ : sum, count)
    for (long k = 0; k < size; k++) sum += c[k], count += c[k] > 0.1;
    *above = count;
    return sum;
}

/* porous_flow: each step streams and collides in one pass, from one buffer to the other. */

#include <stdlib.h>

static const long CX[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, CY[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
static const int OPPOSITE[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
static const double WEIGHTS[9] = {4. / 9,  1. / 9,  1. / 9,  1. / 9, 1. / 9,
                                  1. / 36, 1. / 36, 1. / 36, 1. / 36};
enum { CELLS = 64 };

void copy(double *target, const double *source, long size);

/* Up to CELLS cells of row y, from column `start`. They are held by direction, to fill vectors. */
static void update(const double *restrict f, double *restrict out, const char *solid,
                   double *restrict flow, long ny, long nx, long y, long start, double tau) {
    double in[9][CELLS], after[9][CELLS];
    long count = nx - start < CELLS ? nx - start : CELLS, first = y * nx + start;
    const double *rows[9];
    for (int i = 0; i < 9; i++) rows[i] = f + (y - CY[i] + ny) % ny * nx * 9 + i;
    for (long k = 0; k < count; k++) {
        long x = start + k, from[3] = {x + 1 < nx ? x + 1 : 0, x, x ? x - 1 : nx - 1};
#pragma GCC unroll 9
        for (int i = 0; i < 9; i++) in[i][k] = rows[i][9 * from[CX[i] + 1]];
    }
#pragma omp simd
    for (long k = 0; k < count; k++) {
        double rho = 0, ux = 0, uy = 0;
#pragma GCC unroll 9
        for (int i = 0; i < 9; i++) rho += in[i][k], ux += in[i][k] * CX[i], uy += in[i][k] * CY[i];
        ux /= rho, uy /= rho;
        flow[first + k] = ux;
#pragma GCC unroll 9
        for (int i = 0; i < 9; i++) {
            double cu = CX[i] * ux + CY[i] * uy;
            double terms = 1 + 3 * cu + 4.5 * (cu * cu) - 1.5 * (ux * ux + uy * uy);
            after[i][k] = in[i][k] + (WEIGHTS[i] * rho * terms - in[i][k]) / tau;
        }
    }
    for (long k = 0; k < count; k++) {
        double *cell = out + (first + k) * 9;
        if (solid[first + k]) {
            for (int i = 0; i < 9; i++) cell[i] = in[OPPOSITE[i]][k];
            flow[first + k] = 0;
        } else {
            for (int i = 0; i < 9; i++) cell[i] = after[i][k];
        }
    }
}

/* The result is in `f`, and the last step's speed along x in `flow`. */
void porous(double *f, double *spare, const char *solid, double *flow, long ny, long nx,
            double tau, long steps) {
    double *grids[2] = {f, spare};
    for (long step = 0; step < steps; step++) {
#pragma omp parallel for
        for (long y = 0; y < ny; y++)
            for (long start = 0; start < nx; start += CELLS)
                update(grids[step % 2], grids[1 - step % 2], solid, flow, ny, nx, y, start, tau);
    }
    if (steps % 2) copy(f, spare, ny * nx * 9);
}

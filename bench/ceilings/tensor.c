/* fabric_orientation: all the stages in one pass, through rings of a few rows. */

#include <math.h>
#include <omp.h>
#include <stdlib.h>

enum { RING = 8 };
enum { ACROSS, BLURRED, XX, YY, XY, PADDED, STAGES };

static inline long clamp(long i, long size) { return i < 0 ? 0 : i < size ? i : size - 1; }

/* Good to about 3e-7, and unlike atan2f it vectorises everywhere. */
static inline float angle(float y, float x) {
    float ax = fabsf(x), ay = fabsf(y), low = ax < ay ? ax : ay, high = ax < ay ? ay : ax;
    int is_far = low > 0.41421356f * high;
    float t = (is_far ? low - high : low) / (is_far ? low + high : high > 0 ? high : 1), s = t * t;
    float series = ((0.0805374449f * s - 0.138776856f) * s + 0.199777106f) * s - 0.333329492f;
    float a = series * s * t + t + (is_far ? 0.785398163f : 0);
    a = ax < ay ? 1.57079633f - a : a;
    return copysignf(x < 0 ? 3.14159265f - a : a, y);
}

static inline float taps(float a, float b, float c, float d, float e) {
    return 0.0625f * a + 0.25f * b + 0.375f * c + 0.25f * d + 0.0625f * e;
}

static inline float box(float *const *rows, long j) {
    float total = 0;
#pragma GCC unroll 25
    for (int k = 0; k < 25; k++) total += rows[k / 5][j + k % 5];
    return total;
}

/* The results have 6 rows and columns fewer than the image. */
void fabric(const float *image, long height, long width, float *direction, float *coherence,
            float *corners) {
#pragma omp parallel
    {
        long me = omp_get_thread_num(), team = omp_get_num_threads(), pitch = width + 16;
        long low = (height - 6) * me / team, high = (height - 6) * (me + 1) / team;
        float *rings = malloc(sizeof(float) * STAGES * RING * pitch);
#define ROW(stage, i) (rings + ((stage) * RING + (i) % RING) * pitch)
        /* Row i of the padded image completes rows i - 4, i - 6 and i - 10 of later stages. */
        for (long i = low; i < high + 10; i++) {
            const float *source = image + clamp(i - 2, height) * width;
            float *p = ROW(PADDED, 0), *across = ROW(ACROSS, i);
            p[0] = p[1] = source[0], p[width + 2] = p[width + 3] = source[width - 1];
            for (long j = 0; j < width; j++) p[j + 2] = source[j];
#pragma omp simd
            for (long j = 0; j < width; j++) across[j] = taps(p[j], p[j + 1], p[j + 2], p[j + 3], p[j + 4]);
            if (i < low + 4) continue;
            float *r[5], *blurred = ROW(BLURRED, i - 4);
            for (int k = 0; k < 5; k++) r[k] = ROW(ACROSS, i - 4 + k);
#pragma omp simd
            for (long j = 0; j < width; j++) blurred[j] = taps(r[0][j], r[1][j], r[2][j], r[3][j], r[4][j]);
            if (i < low + 6) continue;
            float *a = ROW(BLURRED, i - 6), *b = ROW(BLURRED, i - 5), *c = blurred;
            float *xx = ROW(XX, i - 6), *yy = ROW(YY, i - 6), *xy = ROW(XY, i - 6);
#pragma omp simd
            for (long j = 0; j < width - 2; j++) {
                float gx = ((a[j + 2] + 2 * b[j + 2] + c[j + 2]) - (a[j] + 2 * b[j] + c[j])) / 8;
                float gy = ((c[j] + 2 * c[j + 1] + c[j + 2]) - (a[j] + 2 * a[j + 1] + a[j + 2])) / 8;
                xx[j] = gx * gx, yy[j] = gy * gy, xy[j] = gx * gy;
            }
            if (i < low + 10) continue;
            float *rows[3][5];
            for (int k = 0; k < 15; k++) rows[k / 5][k % 5] = ROW(XX + k / 5, i - 10 + k % 5);
            long out = (i - 10) * (width - 6);
#pragma omp simd
            for (long j = 0; j < width - 6; j++) {
                float sx = box(rows[0], j), sy = box(rows[1], j), sxy = box(rows[2], j);
                float trace = sx + sy, gap = sx - sy;
                coherence[out + j] = sqrtf(gap * gap + 4 * (sxy * sxy)) / (trace + 1e-6f);
                direction[out + j] = 0.5f * angle(2 * sxy, gap);
                corners[out + j] = sx * sy - sxy * sxy - 0.05f * (trace * trace);
            }
        }
        free(rings);
    }
}

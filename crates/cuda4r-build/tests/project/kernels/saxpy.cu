#include <math.h>
#include <stdint.h>

#include "bias.h"

__global__ void saxpy(int n, float a, const float* x, float* y) {
    int64_t i = blockIdx.x * (int64_t)blockDim.x + threadIdx.x;
    if (i < n) y[i] = fminf(a * x[i] + y[i] + BIAS, INFINITY);
}

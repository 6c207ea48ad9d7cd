// Each block adds up its share of `input`, and writes one element of `sums`. With one block, the two may be the same.
// The block's size is a power of two, and it has a float of dynamic shared memory for each thread.
extern "C" __global__ void reduce(const float *input, float *sums, unsigned count) {
    extern __shared__ float partial[];
    float sum = 0;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += input[i];
    partial[threadIdx.x] = sum;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

// Applies a function that is supplied at link time.
extern "C" __device__ int transform(int value);

extern "C" __global__ void map(int* values, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] = transform(values[i]);
}

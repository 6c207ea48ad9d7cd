extern "C" __global__ void lookup(const float* table, const int* ids, float* out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = table[ids[i]];
}

extern "C" __device__ int transform(int value) { return value * value; }

constexpr int TERMS = 6;

__constant__ int coefficients[TERMS];

// Evaluates the polynomial at each thread's index. The first coefficient is that of the highest power.
extern "C" __global__ void evaluate(int *results) {
    int result = 0;
    for (int term = 0; term < TERMS; term++) result = result * int(threadIdx.x) + coefficients[term];
    results[threadIdx.x] = result;
}

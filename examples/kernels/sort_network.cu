// A bitonic sorting network for any length. Every comparison puts the lesser element at the lower index, so a position
// past the end acts as the greatest value and is never written.
//
// Compile it with -DELEMENT=int, long long, float or double. One thread takes one pair.

using Element = ELEMENT;
using Index = unsigned long long;

constexpr unsigned RUN = 512;

// Java's order: -0.0 before +0.0, and NaNs of either sign last.
template <class T> __device__ bool precedes(T a, T b) {
    if constexpr (T(0.5) == 0) return a < b;
    else return a < b || (isnan(b) && !isnan(a)) || (a == b && signbit(a) && !signbit(b));
}

// Orders one pair of a stage that works on groups of 2 * `half` elements. The first stage of a merge pairs each element
// with its mirror image in the group, and the later ones with the element `half` further on.
template <class I> __device__ void order_pair(Element *values, I length, I pair, I half, bool is_mirrored) {
    const I low = 2 * pair - (pair & (half - 1)), high = low ^ (is_mirrored ? 2 * half - 1 : half);
    if (high >= length) return;
    const Element a = values[low], b = values[high];
    if (precedes(b, a)) values[low] = b, values[high] = a;
}

// Copies the block's run to shared memory, lets `work` call its argument for each stage, and copies the run back.
template <class Work> __device__ void in_shared_memory(Element *values, Index length, Work work) {
    __shared__ Element run[RUN];
    const Index start = Index(blockIdx.x) * RUN;
    const unsigned run_length = min(length - start, Index(RUN));
    for (unsigned i = threadIdx.x; i < run_length; i += RUN / 2) run[i] = values[start + i];
    __syncthreads();
    work([&](unsigned half, bool is_mirrored) {
        order_pair(run, run_length, threadIdx.x, half, is_mirrored);
        __syncthreads();
    });
    for (unsigned i = threadIdx.x; i < run_length; i += RUN / 2) values[start + i] = run[i];
}

extern "C" __global__ void sort_runs(Element *values, Index length) {
    in_shared_memory(values, length, [](auto stage) {
#pragma unroll 1
        for (unsigned sorted = 1; sorted < RUN; sorted *= 2) {
#pragma unroll 1
            for (unsigned half = sorted; half > 0; half /= 2) stage(half, half == sorted);
        }
    });
}

// One stage whose pairs are in different runs.
extern "C" __global__ void merge_across_runs(Element *values, Index length, Index half, bool is_mirrored) {
    order_pair(values, length, Index(blockIdx.x) * blockDim.x + threadIdx.x, half, is_mirrored);
}

// The remaining stages of a merge.
extern "C" __global__ void merge_within_runs(Element *values, Index length) {
    in_shared_memory(values, length, [](auto stage) {
#pragma unroll 1
        for (unsigned half = RUN / 2; half > 0; half /= 2) stage(half, false);
    });
}

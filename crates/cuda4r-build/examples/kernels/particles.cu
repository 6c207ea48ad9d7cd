// Moves particles in a box, and counts how often they hit its walls.

struct Particle {
    float3 position;
    float3 velocity;
    unsigned bounces;
};

enum class Walls { Reflect, Absorb };

__constant__ float3 gravity;
__device__ unsigned long long total_bounces;

namespace physics {

__global__ void advance(Particle* particles, size_t count, float seconds, Walls walls) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= count) return;
    Particle& particle = particles[i];
    particle.velocity.y += gravity.y * seconds;
    particle.position.x += particle.velocity.x * seconds;
    particle.position.y += particle.velocity.y * seconds;
    if (particle.position.y < 0) {
        particle.position.y = 0;
        particle.velocity.y *= walls == Walls::Reflect ? -1 : 0;
        ++particle.bounces;
        atomicAdd(&total_bounces, 1);
    }
}

}  // namespace physics

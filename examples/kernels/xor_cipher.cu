// A toy stream cipher, with no security. `salt` may be null.
extern "C" __global__ void encipher(unsigned char *text, unsigned length, unsigned long long key,
                                    const unsigned char *salt, unsigned salt_length) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < length) text[i] ^= (key * (i + 1) >> 56) ^ (salt ? salt[i % salt_length] : 0);
}

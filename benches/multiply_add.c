/* Independent chains of float64 multiply-adds on the widest vectors: the core's peak rate. */
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
#define CHAINS 12

typedef double vec __attribute__((vector_size(BYTES)));
volatile vec sink;

/* Returns the floating-point operations done. */
double multiply_add(long rounds, double factor)
{
    vec chain[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        chain[i] = sink + i;
    for (long round = 0; round < rounds; round++)
        _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++)
            chain[i] = chain[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++)
        sink = chain[i];
    return 2.0 * CHAINS * (BYTES / 8) * (double)rounds;
}

/* Single PTX instructions of the mma path. */

#define MMA_TEXT(type) \
    "mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 " \
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"

#define MMA(type, d, a, b) \
    PTX(MMA_TEXT(type) \
        : "+f"(d[0][0]), "+f"(d[1][0]), "+f"(d[0][1]), "+f"(d[1][1]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/* D (16 x 8, f32) += A (16 x 16) B (16 x 8). sm_75 has half the depth, and only f16. */
INLINE void multiply(float d[2][2], const uint a[4], const uint b[2], int type)
{
#if SM == 75
    FOR_UNROLLED (eight, 2)
        PTX("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0][0]), "+f"(d[1][0]), "+f"(d[0][1]), "+f"(d[1][1])
            : "r"(a[2 * eight]), "r"(a[2 * eight + 1]), "r"(b[eight]));
#else
    if (type == FAR_F16)
        MMA("f16", d, a, b);
    else
        MMA("bf16", d, a, b);
#endif
}

INLINE void load_transposed_matrices(uint to[4], uint row)
{
    PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(row)
        : "memory");
}

#if SM == 75
/* Without cp.async, a copy goes through registers, and is complete at the next barrier. It reads all or nothing. */
INLINE void start_copy(uint to, global const uchar *from, int size, int read, bool evicts_first)
{
    if (size == 16)
        *(local uint4 *)local_pointer(to) = read ? *(global const uint4 *)from : 0;
    else if (size == 8)
        *(local uint2 *)local_pointer(to) = read ? *(global const uint2 *)from : 0;
    else
        *(local uint *)local_pointer(to) = read ? *(global const uint *)from : 0;
}

INLINE void end_stage(void) {}
#define WAIT_FOR_STAGES(pending) ((void)0)
#else
#if FOR_STEPS
INLINE ulong cache_policy(bool evicts_first)
{
    ulong first, normal;
    __asm__("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    __asm__("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
    return evicts_first ? first : normal;
}

/* ptxas 13.0 makes an illegal instruction of a copy with a policy, if it can split a uniform term off the local
 * address. It cannot see through this xor, which is with 0. */
#define COPY(cache, size, to, from, read, evicts_first) \
    PTX("{.reg .b32 to; mov.u32 to, %%ctaid.z; xor.b32 to, to, %0;" \
        "cp.async." cache ".shared.global.L2::cache_hint.L2::128B [to], [%1], " #size ", %2, %3;}" \
        : \
        : "r"(to), "l"((ulong)(from)), "r"(read), "l"(cache_policy(evicts_first)) \
        : "memory")
#else
#define COPY(cache, size, to, from, read, evicts_first) \
    PTX("cp.async." cache ".shared.global.L2::128B [%0], [%1], " #size ", %2;" \
        : \
        : "r"(to), "l"((ulong)(from)), "r"(read) \
        : "memory")
#endif

/* Starts to copy 4, 8 or 16 bytes into local memory, as zeros after the first `read`. Only 16 can bypass the L1 cache,
 * and only steps heed `evicts_first`. */
INLINE void start_copy(uint to, global const uchar *from, int size, int read, bool evicts_first)
{
    if (size == 16)
        COPY("cg", 16, to, from, read, evicts_first);
    else if (size == 8)
        COPY("ca", 8, to, from, read, evicts_first);
    else
        COPY("ca", 4, to, from, read, evicts_first);
}

INLINE void end_stage(void) { PTX("cp.async.commit_group;" : : : "memory"); }
#define WAIT_FOR_STAGES(pending) PTX("cp.async.wait_group %0;" : : "n"(pending) : "memory")
#endif

INLINE void wait_for_oldest_stage(void) { WAIT_FOR_STAGES(STAGES - 1); }

/* The last of `count` arrivals sees what all wrote before theirs, and leaves the counter at 0. */
INLINE bool arrives_last(global int *counter, uint count)
{
    uint earlier;
    PTX("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
        : "=r"(earlier)
        : "l"((ulong)counter), "r"(count - 1)
        : "memory");
    return earlier == count - 1;
}

/* Byte i of the result is the one of a's four and then b's that hex digit i of `choice` names. */
INLINE uint pick_bytes(uint a, uint b, uint choice)
{
    __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(choice));
    return a;
}

/* On pairs of f16. */
INLINE uint pair_fma(uint a, uint b, uint c)
{
    __asm__("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

INLINE uint pair_product(uint a, uint b)
{
    __asm__("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

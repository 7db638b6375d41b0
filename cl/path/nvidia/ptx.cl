/* Single PTX instructions, for both tensor-core paths. Addresses in local memory are 32-bit offsets. */

#define PTX __asm__ volatile

INLINE uint local_address(local const void *pointer) { return (uint)(ulong)pointer; }

INLINE local void *local_pointer(uint address) { return (local void *)(ulong)address; }

INLINE uint thread_id(void)
{
    uint id;
    __asm__("mov.u32 %0, %%tid.x;" : "=r"(id));
    return id;
}

INLINE uint lane_id(void) { return thread_id() % 32; }

INLINE void sync_warp(void) { PTX("bar.warp.sync -1;" : : : "memory"); }

/* With a constant lane this also tells the assembler that the value is the same across the warp. */
INLINE int from_lane(int x, int lane)
{
    PTX("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(lane));
    return x;
}

INLINE float from_lane_xor(float x, int mask)
{
    PTX("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(mask));
    return x;
}

/* One bit for each lane in which the condition holds. */
INLINE uint warp_ballot(int condition)
{
    uint bits;
    PTX("{.reg .pred p; setp.ne.s32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1;}" : "=r"(bits) : "r"(condition));
    return bits;
}

INLINE bool warp_any(int condition)
{
    PTX("{.reg .pred p; setp.ne.s32 p, %0, 0; vote.sync.any.pred p, p, -1; selp.s32 %0, 1, 0, p;}" : "+r"(condition));
    return condition;
}

INLINE uint warp_min(uint x)
{
    PTX("redux.sync.min.u32 %0, %0, -1;" : "+r"(x));
    return x;
}

/* Two floats as two 16-bit numbers, the first in the low half. */
INLINE uint pack_pair(float low, float high, int type)
{
    uint pair;
#if SM == 75 /* which has no bf16 */
    __asm__("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
            : "=r"(pair)
            : "f"(low), "f"(high));
#else
    if (type == FAR_F16)
        __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
    return pair;
}

/* Named barriers, for a part of the work-group. */
INLINE void named_wait(uint name, uint threads) { PTX("bar.sync %0, %1;" : : "r"(name), "r"(threads) : "memory"); }
INLINE void named_arrive(uint name, uint threads) { PTX("bar.arrive %0, %1;" : : "r"(name), "r"(threads) : "memory"); }

/* Four 8 x 8 matrices of 16-bit elements, each row of which one lane names. */
INLINE void load_matrices(uint to[4], uint row)
{
    PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(row)
        : "memory");
}

#define QUOTE_TOKEN(x) #x
#define QUOTE(x) QUOTE_TOKEN(x)

/* Single PTX instructions. Addresses in local memory are 32-bit offsets. */

#define PTX __asm__ volatile

/* An instruction that only sm_90a has. It passes the driver's first build as a comment: see src/runtime/retarget.h. */
#define SM_90A(text) "\n//@sm_90a " text "\n"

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
    if (type == FAR_F16)
        __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Named barriers, for a part of the work-group. */
INLINE void named_wait(uint name, uint threads) { PTX("bar.sync %0, %1;" : : "r"(name), "r"(threads) : "memory"); }
INLINE void named_arrive(uint name, uint threads) { PTX("bar.arrive %0, %1;" : : "r"(name), "r"(threads) : "memory"); }

/* Barriers in local memory. One completes a phase when it has had its arrivals and the bytes that they announced. */
typedef ulong mbarrier;

INLINE void mbarrier_init(local mbarrier *b, uint arrivals)
{
    PTX("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(local_address(b)), "r"(arrivals) : "memory");
}

INLINE void mbarrier_arrive(local mbarrier *b, uint count)
{
    PTX("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" : : "r"(local_address(b)), "r"(count) : "memory");
}

/* The whole warp calls this, and arrives once. A branch here would hide from the assembler that the warp stays
 * together, which costs the main loop its uniform registers. */
INLINE void mbarrier_arrive_once(local mbarrier *b)
{
    PTX("{.reg .pred p; .reg .u32 lane; mov.u32 lane, %%laneid; setp.eq.u32 p, lane, 0;"
        "@p mbarrier.arrive.shared::cta.b64 _, [%0];}"
        :
        : "r"(local_address(b))
        : "memory");
}

INLINE void mbarrier_arrive_expecting(local mbarrier *b, uint bytes)
{
    PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(local_address(b)), "r"(bytes) : "memory");
}

/* Waits for the end of the phase with this parity. A fresh barrier counts as having ended an odd one. */
INLINE void mbarrier_wait(local mbarrier *b, uint parity)
{
    PTX("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
        :
        : "r"(local_address(b)), "r"(parity)
        : "memory");
}

/* Orders ordinary accesses to local memory with those of the tensor cores and the copy engine. */
INLINE void fence_async_proxy(void) { PTX("fence.proxy.async.shared::cta;" : : : "memory"); }

/* Keeps the compiler from moving code that uses `x` across this point. */
#define PIN(x) PTX("" : "+f"(x) : : "memory")

/* Single PTX instructions that came with Hopper. */

/* An instruction that only sm_90a has. It passes the driver's first build as a comment: see src/runtime/retarget.h. */
#define SM_90A(text) "\n//@sm_90a " text "\n"

/* Only the text of the first build is used, and this spares the assembler all that follows. */
INLINE void skip_first_build(void) { PTX("exit; //@sm_90\n"); }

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

/* One bit for each lane that has this lane's x. */
INLINE uint lanes_with_same(uint x)
{
    PTX("match.any.sync.b32 %0, %0, -1;" : "+r"(x));
    return x;
}

/* The reverse of load_matrices(). */
INLINE void store_matrices(uint row, const uint from[4])
{
    PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
        :
        : "r"(row), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
        : "memory");
}

/* Orders ordinary accesses to local memory with those of the tensor cores and the copy engine. */
INLINE void fence_async_proxy(void) { PTX("fence.proxy.async.shared::cta;" : : : "memory"); }

/* Keeps the compiler from moving code that uses `x` across this point. */
#define PIN(x) PTX("" : "+f"(x) : : "memory")

/* Shorthands for all kernels. */
#pragma OPENCL FP_CONTRACT ON

/* A tile's arrays stay in registers only if every function that touches them is inlined and its loops are unrolled. */
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define FOR_ROLLED(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)
#define FOR_ROWS(r) FOR_UNROLLED (r, OWN_ROWS)

#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void

/* A lone work-item waits for nobody, and a kernel without barriers gives a CPU's compiler far less to do. */
#if THREADS == 1
#undef barrier
#define barrier(fence)
#endif

/* PoCL miscompiles a kernel with barriers if a branch in it does not end at one before the kernel or a loop does. */
#define END_DIVERGENCE() barrier(CLK_LOCAL_MEM_FENCE)

/* Before a loop of unknown length, so that a GPU has several of its loads in flight. Compilers for SPIR cannot do it.
 */
#ifdef __SPIR__
#define OVERLAP_LOADS
#else
#define OVERLAP_LOADS _Pragma("unroll 8")
#endif

#ifdef __has_builtin
#define HAS_BUILTIN __has_builtin
#else
#define HAS_BUILTIN(name) 0
#endif

#define DIVIDE_UP(x, unit) (((x) + (unit)-1) / (unit))
#define ROUND_UP(x, unit) (DIVIDE_UP(x, unit) * (unit))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

#define JOIN_TOKENS(a, b) a##b
#define JOIN(a, b) JOIN_TOKENS(a, b)

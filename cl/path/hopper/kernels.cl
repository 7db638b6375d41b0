/* The hopper path's kernel: a persistent work-group on each multiprocessor. Its first warpgroup holds the walker and
 * the loaders, and gives most of its registers to the others, which are the consumers. */

/* A multiprocessor has 512 registers for each thread of a warpgroup, handed out in eights. */
#if BLOCKS == 2 && TILE_KEYS <= 64 && V_DIM <= 192 /* the sparse patterns' walks need more, and their tiles fewer */
#define WALKER_REGISTERS 72
#define CONSUMER_REGISTERS 216
#elif BLOCKS == 2
#define WALKER_REGISTERS 40
#define CONSUMER_REGISTERS 232
#elif TILE_KEYS <= 64
#define WALKER_REGISTERS 56
#define CONSUMER_REGISTERS 152
#else
#define WALKER_REGISTERS 32
#define CONSUMER_REGISTERS 160
#endif

KERNEL ENTRY(JOB_ARGUMENTS)
{
    local ring memory __attribute__((aligned(1024)));
    skip_first_build();
    DECLARE_JOB(j);
    const uint warp = from_lane(thread_id() / 32, 0), warpgroup = warp / 4;
    write_maps(&memory, &j, warp);
    if (warp == THREADS / 32 - 1)
        ring_init(&memory);
    named_wait(0, THREADS);

    if (warpgroup == 0) {
        PTX(SM_90A("setmaxnreg.dec.sync.aligned.u32 " QUOTE(WALKER_REGISTERS) ";") : : : "memory");
        if (warp == 0)
            walk_items(&memory, &j);
        else if (warp == 1)
            load_queries(&memory, &j);
        else if (warp == 2)
            load_keys(&memory, &j, false);
        else if (LOOP_ATTEND)
            load_keys(&memory, &j, true);
    } else {
        PTX(SM_90A("setmaxnreg.inc.sync.aligned.u32 " QUOTE(CONSUMER_REGISTERS) ";") : : : "memory");
        if (COPIES_OUT)
            acquire_map(&j, OUT_MAP);
        consumer c = {.ring = &memory, .index = warpgroup - 1};
        consume(&c, &j);
    }
}

/* Moves memory as fast as the device allows, and does next to nothing with it. */

/* Each work-group takes one stretch of the lines, and reads it as STREAMS parts side by side: a CPU core has more loads
 * in flight that way than its prefetcher keeps for a single stream. */
#define STREAMS 4

uint16 fold_stretch(global const uint16 *lines, ulong count)
{
    const ulong part = count / (get_num_groups(0) * STREAMS);
    global const uint16 *stretch = lines + get_group_id(0) * STREAMS * part;
    uint16 folded = 0;
    for (ulong line = get_local_id(0); line < part; line += get_local_size(0))
        for (int stream = 0; stream < STREAMS; stream++)
            folded ^= stretch[stream * part + line];
    for (ulong line = get_num_groups(0) * STREAMS * part + get_global_id(0); line < count; line += get_global_size(0))
        folded ^= lines[line];
    return folded;
}

/* `never` is NULL, which the compiler cannot know, so it must keep the loads. */
kernel void streaming_read(global const uint16 *k, ulong k_lines, global const uint16 *v, ulong v_lines,
                           global uint16 *never)
{
    const uint16 folded = fold_stretch(k, k_lines) ^ fold_stretch(v, v_lines);
    if (all(folded == 0x9e3779b9u) && never)
        *never = folded;
}

/* A driver's time to enqueue grows with the arguments, so this has as many as the library's kernels. */
typedef struct {
    ulong words[110];
} parameters;

#define SIX_BUFFERS(p) \
    global void *p##0, global void *p##1, global void *p##2, global void *p##3, global void *p##4, global void *p##5

kernel void do_nothing(const parameters unused, SIX_BUFFERS(a), SIX_BUFFERS(b), SIX_BUFFERS(c)) {}

/* Empties the caches as the peers' timer does, by plain stores. */
kernel void overwrite(global uint4 *words, ulong count)
{
    if (get_global_id(0) < count)
        words[get_global_id(0)] = 0;
}

/* Merging the parts of a row whose keys were split. */

/* A step waits for the merge, so this many parts are loaded before any is used. */
#define PARTS_IN_FLIGHT 16

/* Returns a chunk of o. */
INLINE float4 merge_columns(const job *j, place at, int column, float *m, float *l)
{
    const far_sequence own = sequence_of(j, at.batch);
    global const float *first = part_of(j, at, 0);
    const uint stride = part_of(j, at, 1) - first;
    float4 o = 0.0f;
    *m = -FLT_MAX;
    *l = 0.0f;
    for (int done = 0; done < own.cut.parts; done += PARTS_IN_FLIGHT) {
        float2 summaries[PARTS_IN_FLIGHT];
        float4 columns[PARTS_IN_FLIGHT];
        float top = *m;
        FOR_UNROLLED (i, PARTS_IN_FLIGHT) {
            global const float *part = first + (ulong)min(done + i, own.cut.parts - 1) * stride;
            summaries[i] = *(global const float2 *)part;
            columns[i] = *(global const float4 *)(part + FAR_PART_HEAD + column);
            top = fmax(top, summaries[i].x);
        }
        const float rescale = exp2(*m - top);
        *m = top;
        *l *= rescale;
        o *= rescale;
        FOR_UNROLLED (i, PARTS_IN_FLIGHT) {
            const float factor = done + i < own.cut.parts ? exp2(summaries[i].x - top) : 0.0f;
            *l = fma(summaries[i].y, factor, *l);
            o = fma(columns[i], (float4)factor, o);
        }
    }
    return o;
}

/* The whole work-group calls this, ROW_THREADS work-items a row. */
INLINE void merge_row(const job *j, place at)
{
    const int lane = get_local_id(0) % ROW_THREADS, width = at.live ? result_width(j) : 0;
    row_end end = {0};
    for (int column = lane * CHUNK; column < width; column += ROW_THREADS * CHUNK) {
        float m, l;
        const float4 o = merge_columns(j, at, column, &m, &l);
        end = row_close(j, at, m, l);
        row_store(j, &end, column, o, false);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (at.live && lane == 0)
        row_store_summary(j, &end);
    END_DIVERGENCE();
}

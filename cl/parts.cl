/* Merging the parts of a row whose keys were split. */

/* A step waits for the merge, so this many parts are loaded before any is used. */
#define PARTS_IN_FLIGHT 16

typedef struct {
    float m, l;
    float4 o;
} merged_parts;

INLINE merged_parts merge_columns(const job *j, place at, int column)
{
    const far_sequence own = sequence_of(j, at.batch);
    global const float *first = part_of(j, at, 0);
    const uint stride = part_of(j, at, 1) - first;
    merged_parts sum = {-FLT_MAX, 0.0f, (float4)0.0f};
    for (int done = 0; done < own.cut.parts; done += PARTS_IN_FLIGHT) {
        float2 summaries[PARTS_IN_FLIGHT];
        float4 columns[PARTS_IN_FLIGHT];
        float top = sum.m;
        FOR_UNROLLED (i, PARTS_IN_FLIGHT) {
            global const float *part = first + (ulong)min(done + i, own.cut.parts - 1) * stride;
            summaries[i] = *(global const float2 *)part;
            columns[i] = *(global const float4 *)(part + FAR_PART_HEAD + column);
            top = fmax(top, summaries[i].x);
        }
        const float rescale = exp2(sum.m - top);
        sum = (merged_parts){top, sum.l * rescale, sum.o * rescale};
        FOR_UNROLLED (i, PARTS_IN_FLIGHT) {
            const float factor = done + i < own.cut.parts ? exp2(summaries[i].x - top) : 0.0f;
            sum.l = fma(summaries[i].y, factor, sum.l);
            sum.o = fma(columns[i], (float4)factor, sum.o);
        }
    }
    return sum;
}

/* The whole work-group calls this, ROW_THREADS work-items a row. */
INLINE void merge_row(const job *j, place at)
{
    const int lane = get_local_id(0) % ROW_THREADS, width = at.live ? result_width(j) : 0;
    row_end end = {0};
    for (int column = lane * CHUNK; column < width; column += ROW_THREADS * CHUNK) {
        const merged_parts sum = merge_columns(j, at, column);
        end = row_close(j, at, sum.m, sum.l);
        row_store(j, &end, column, sum.o, false);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (at.live && lane == 0)
        row_store_summary(j, &end);
    END_DIVERGENCE();
}

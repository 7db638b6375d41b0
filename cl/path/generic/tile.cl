/* The generic path's products for prompts. Both go a slice at a time through local memory, as floats, and the next
 * slice is fetched while one is multiplied. */

/* Adds a product to a work-item's block of sums, which is `width` chunks wide. A row of `left` runs along the depth. A
 * row of `right` runs across, and CHUNK such rows take `right_pitch`.
 *
 * Every other row goes backwards, so that each FMA shares an operand with the one before. NVIDIA's registers can feed
 * an FMA only two new ones in a cycle. */
INLINE void multiply(float (*sums)[OWN_ROWS], int width, int depth_chunks, local const float4 *left, int left_pitch,
                     local const float4 *right, int right_pitch)
{
    left += own_row(0) * left_pitch;
    right += across();
    BEFORE_PRODUCT
    for (int d = 0; d < depth_chunks; d++, left++, right += right_pitch) {
        float4 factors[OWN_ROWS];
        FOR_ROWS (r)
            factors[r] = left[r * DOWN * left_pitch];
        FOR_UNROLLED (i, CHUNK) {
            float4 x[OWN_KEYS / CHUNK];
            FOR_UNROLLED (c, width)
                x[c] = right[(i * width + c) * ACROSS];
            FOR_ROWS (r)
                FOR_UNROLLED (n, width * CHUNK) {
                    const int column = r % 2 ? width * CHUNK - 1 - n : n;
                    sums[column][r] += element(factors[r], i) * element(x[column / CHUNK], column % CHUNK);
                }
        }
    }
}

/* Neighbouring work-items fetch neighbouring chunks of a row. For K, a task is the same chunk of CHUNK keys with one
 * owner, which it stores transposed. */
#define Q_TASKS (BLOCK_ROWS * SLICE_CHUNKS)
#define K_TASKS (TILE_KEYS / CHUNK * SLICE_CHUNKS)

#define SLICE_WIDTH (SLICE_CHUNKS * CHUNK)

typedef struct {
    uint4 q[DIVIDE_UP(Q_TASKS, THREADS)], k[DIVIDE_UP(K_TASKS, THREADS)][CHUNK];
} scoring_slice;

INLINE int slice_column(int slice, uint task) { return (slice * SLICE_CHUNKS + task % SLICE_CHUNKS) * CHUNK; }

INLINE void fetch_scoring(scoring_slice *x, const tile *t, const job *j, const segment *s, int slice)
{
    const tensor q = query_source(j, s), k = key_source(j, &j->k, s);
    FOR_TURNS (turn, Q_TASKS) {
        const uint task = task_at(turn, Q_TASKS);
        x->q[turn] = fetch(&q, t->memory->q_rows[task / SLICE_CHUNKS], slice_column(slice, task), SLICE_WIDTH);
    }
    FOR_TURNS (turn, K_TASKS)
        FOR_UNROLLED (i, CHUNK) {
            const uint task = task_at(turn, K_TASKS), seat = task / SLICE_CHUNKS * CHUNK + i;
            x->k[turn][i] = fetch(&k, t->memory->k_rows[seat], slice_column(slice, task), SLICE_WIDTH);
        }
}

INLINE void store_scoring(const scoring_slice *x, tile *t, const job *j, int slice)
{
    FOR_TURNS (turn, Q_TASKS) {
        const uint task = task_at(turn, Q_TASKS);
        t->memory->operands.scoring.q[task / SLICE_CHUNKS * Q_PITCH + task % SLICE_CHUNKS] =
            unpack(&j->q, x->q[turn], slice_column(slice, task), SLICE_WIDTH);
    }
    FOR_TURNS (turn, K_TASKS) {
        const uint task = task_at(turn, K_TASKS);
        local float4 *to = t->memory->operands.scoring.k + task % SLICE_CHUNKS * K_PITCH + task / SLICE_CHUNKS;
        float4 keys[CHUNK];
        FOR_UNROLLED (i, CHUNK)
            keys[i] = unpack(&j->k, x->k[turn][i], slice_column(slice, task), SLICE_WIDTH);
        FOR_UNROLLED (i, CHUNK)
            to[i * (TILE_KEYS / CHUNK)] =
                (float4)(element(keys[0], i), element(keys[1], i), element(keys[2], i), element(keys[3], i));
    }
}

/* V is summed in a pass for each of a work-item's chunks, and its slices count on through them. */
#define PASS_SLICES (TILE_KEYS / SLICE_KEYS)
#define V_SLICES (OWN_CHUNKS * PASS_SLICES)
#define V_TASKS (SLICE_KEYS * ACROSS)

INLINE int pass_seat(uint slice, uint task) { return slice % PASS_SLICES * SLICE_KEYS + task / ACROSS; }
INLINE int pass_column(uint slice, uint task) { return (slice / PASS_SLICES * ACROSS + task % ACROSS) * CHUNK; }

INLINE void fetch_values(tile *t, const job *j, const segment *s, uint slice)
{
    const tensor v = key_source(j, &j->v, s);
    FOR_TURNS (turn, V_TASKS) {
        const uint task = task_at(turn, V_TASKS);
        t->values[turn] =
            fetch(&v, t->memory->v_rows[pass_seat(slice, task)], pass_column(slice, task), ACROSS * CHUNK);
    }
}

INLINE void store_values(tile *t, const job *j, int slice)
{
    FOR_TURNS (turn, V_TASKS) {
        const uint task = task_at(turn, V_TASKS);
        t->memory->operands.summing.v[task] =
            unpack_value(t, j, t->values[turn], pass_seat(slice, task), pass_column(slice, task));
    }
}

INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    locate_queries(t, j, b, s);
    locate_keys(t, j, b, s);
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_KEYS (k)
        FOR_ROWS (r)
            t->scores[k][r] = 0.0f;
    scoring_slice next;
    fetch_scoring(&next, t, j, s, 0);
    FOR_ROLLED (slice, SLICES) {
        store_scoring(&next, t, j, slice);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice + 1 < SLICES)
            fetch_scoring(&next, t, j, s, slice + 1);
        multiply(t->scores, OWN_KEYS / CHUNK, SLICE_CHUNKS, t->memory->operands.scoring.q, Q_PITCH,
                 t->memory->operands.scoring.k, K_PITCH);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (LOOP_ATTEND)
        fetch_values(t, j, s, 0);
    spoil_bad_pages(t);
}

INLINE void tile_accumulate(tile *t, bool raised, const lanes rescale[OWN_ROWS], const job *j, const block *b,
                            const segment *s)
{
    store_weights(t);
    FOR_UNROLLED (pass, OWN_CHUNKS) {
        float sums[CHUNK][OWN_ROWS];
        FOR_UNROLLED (i, CHUNK)
            FOR_ROWS (r)
                sums[i][r] = 0.0f;
        FOR_ROLLED (n, PASS_SLICES) {
            const int slice = pass * PASS_SLICES + n;
            store_values(t, j, slice);
            barrier(CLK_LOCAL_MEM_FENCE);
            if (slice + 1 < V_SLICES)
                fetch_values(t, j, s, slice + 1);
            multiply(sums, 1, SLICE_KEYS / CHUNK, t->memory->operands.summing.p + n * (SLICE_KEYS / CHUNK), P_PITCH,
                     t->memory->operands.summing.v, V_PITCH);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        FOR_ROWS (r)
            t->o[pass][r] = t->o[pass][r] * rescale[r] + chunk_of_row(sums, r);
    }
}

INLINE void tile_store(tile *t, const softmax *sm, const job *j, const block *b) { store_rows(t->o, sm, j, b); }

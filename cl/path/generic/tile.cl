/* The generic path's products. In both, a work-item reads float4s from local memory, and uses each for a whole row or
 * column of its own block of sums. */

/* Shares out the chunks of a rows x chunks slice, neighbouring work-items taking neighbouring chunks. In a small slice,
 * the spare work-items repeat others' stores, as PoCL miscompiles a test that would leave them out. */
#define FOR_SLICE(pass, rows, chunks) FOR_UNROLLED (pass, DIVIDE_UP((rows) * (chunks), THREADS))

INLINE uint2 slice_place(int pass, uint rows, uint chunks)
{
    const uint any = pass * THREADS + get_local_id(0), at = rows * chunks % THREADS ? any % (rows * chunks) : any;
    return (uint2)(at / chunks, at % chunks);
}

INLINE void tile_begin(tile *t, const job *j, const block *b)
{
    FOR_ROWS (r) {
        t->scale[r] = j->scale;
        FOR_UNROLLED (c, OWN_CHUNKS)
            t->o[c][r] = 0.0f;
    }
}

INLINE void score_slice(tile *t)
{
    FOR_ROLLED (c, SLICE_CHUNKS) {
        float4 keys[OWN_KEYS];
        FOR_KEYS (k)
            keys[k] = t->memory->slices.scoring.k[own_key(k)][c];
        FOR_ROWS (r) {
            const float4 q = t->memory->slices.scoring.q[own_row(r)][c];
            FOR_KEYS (k) {
                t->scores[k][r] += q.x * keys[k].x;
                t->scores[k][r] += q.y * keys[k].y;
                t->scores[k][r] += q.z * keys[k].z;
                t->scores[k][r] += q.w * keys[k].w;
            }
        }
    }
}

INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->scores[k][r] = 0.0f;
    FOR_ROLLED (slice, DIVIDE_UP(DIM, SLICE_CHUNKS * CHUNK)) {
        const int first = slice * SLICE_CHUNKS;
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_SLICE (pass, BLOCK_ROWS, SLICE_CHUNKS) {
            const uint2 at = slice_place(pass, BLOCK_ROWS, SLICE_CHUNKS);
            t->memory->slices.scoring.q[at.x][at.y] = load_query(j, b, s, at.x, (first + at.y) * CHUNK);
        }
        FOR_SLICE (pass, TILE_KEYS, SLICE_CHUNKS) {
            const uint2 at = slice_place(pass, TILE_KEYS, SLICE_CHUNKS);
            t->memory->slices.scoring.k[at.x][at.y] = load_key(j, &j->k, b, s, at.x, (first + at.y) * CHUNK);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        score_slice(t);
    }
}

INLINE void sum_slice(tile *t, int slice, float4 sums[OWN_ROWS])
{
    FOR_ROLLED (step, SLICE_KEYS / CHUNK) {
        float4 values[CHUNK];
        FOR_UNROLLED (i, CHUNK)
            values[i] = t->memory->slices.summing.v[step * CHUNK + i][across()];
        FOR_ROWS (r) {
            const float4 p = t->memory->slices.summing.p[own_row(r)][slice * (SLICE_KEYS / CHUNK) + step];
            sums[r] += p.x * values[0];
            sums[r] += p.y * values[1];
            sums[r] += p.z * values[2];
            sums[r] += p.w * values[3];
        }
    }
}

/* The barriers of share_maxima() lie between the last read of Q and K and the first write of the weights over them. */
INLINE void tile_accumulate(tile *t, bool raised, const lanes rescale[OWN_ROWS], const job *j, const block *b,
                            const segment *s)
{
    FOR_KEYS (k)
        FOR_ROWS (r)
            ((local float *)t->memory->slices.summing.p[own_row(r)])[own_key(k)] = t->scores[k][r];

    FOR_UNROLLED (own, OWN_CHUNKS) {
        float4 sums[OWN_ROWS];
        FOR_ROWS (r)
            sums[r] = 0.0f;
        FOR_ROLLED (slice, TILE_KEYS / SLICE_KEYS) {
            barrier(CLK_LOCAL_MEM_FENCE);
            FOR_SLICE (pass, SLICE_KEYS, ACROSS) {
                const uint2 at = slice_place(pass, SLICE_KEYS, ACROSS);
                t->memory->slices.summing.v[at.x][at.y] =
                    load_key(j, &j->v, b, s, slice * SLICE_KEYS + at.x, (own * ACROSS + at.y) * CHUNK);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            sum_slice(t, slice, sums);
        }
        FOR_ROWS (r)
            t->o[own][r] = t->o[own][r] * rescale[r] + sums[r];
    }
}

INLINE void tile_store(tile *t, const softmax *sm, const job *j, const block *b)
{
    row_end ends[OWN_ROWS];
    FOR_ROWS (r) {
        const place p = place_of(j, b, own_row(r));
        if (p.live) {
            ends[r] = block_row_close(j, b, p, sm->m[r], sm->l[r]);
            FOR_UNROLLED (own, OWN_CHUNKS)
                row_store(j, &ends[r], (own * ACROSS + across()) * CHUNK, t->o[own][r], false);
        }
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    FOR_ROWS (r)
        if (place_of(j, b, own_row(r)).live && leads_row())
            row_store_summary(j, &ends[r]);
    END_DIVERGENCE();
}

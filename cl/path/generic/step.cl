/* The generic path's products for steps. With few rows, an element of K or V is not worth sharing, so it goes from
 * memory straight into the sums of all rows. A team of work-items takes a key, and each of them some of its chunks.
 * What they do share is Q, the partial sums and the weights. */

#define KEY_TEAMS (THREADS / KEY_SHARERS)
#define TEAM_KEYS (TILE_KEYS / KEY_TEAMS)
#define KEY_CHUNKS DIVIDE_UP(DIM_CHUNKS, KEY_SHARERS) /* a work-item's */
#define BATCH_CHUNKS (KEY_CHUNKS % 2 || 2 * TEAM_KEYS > BATCH_LOADS ? 1 : 2)
#define Q_WIDTH (KEY_CHUNKS * KEY_SHARERS)

#define FOR_BLOCK_ROWS(row) FOR_UNROLLED (row, BLOCK_ROWS)

INLINE int team_key(int k) { return k * KEY_TEAMS + (uint)block_thread() / KEY_SHARERS; }
INLINE int key_sharer(void) { return (uint)block_thread() % KEY_SHARERS; }

INLINE void take_queries(tile *t, const job *j, const block *b, const segment *s)
{
    t->q_source = OTHER_Q && s->other;
    FOR_TURNS (turn, BLOCK_ROWS * Q_WIDTH) {
        const uint task = task_at(turn, BLOCK_ROWS * Q_WIDTH), row = task / Q_WIDTH, c = task % Q_WIDTH;
        t->memory->operands.walking.q[row][c] = load_query(j, b, s, row, c * CHUNK);
    }
}

INLINE void score_batch(float sums[TEAM_KEYS][BLOCK_ROWS], const tile *t, const tensor *source, int first)
{
    uint4 keys[BATCH_CHUNKS][TEAM_KEYS];
    FOR_UNROLLED (k, TEAM_KEYS)
        FOR_UNROLLED (c, BATCH_CHUNKS)
            keys[c][k] =
                fetch(source, t->memory->k_rows[team_key(k)], (first + c * KEY_SHARERS) * CHUNK, KEY_SHARERS * CHUNK);
    FOR_UNROLLED (c, BATCH_CHUNKS)
        FOR_UNROLLED (k, TEAM_KEYS) {
            const float4 key = unpack(source, keys[c][k], (first + c * KEY_SHARERS) * CHUNK, KEY_SHARERS * CHUNK);
            FOR_BLOCK_ROWS (row)
                FOR_UNROLLED (i, CHUNK)
                    sums[k][row] +=
                        element(t->memory->operands.walking.q[row][first + c * KEY_SHARERS], i) * element(key, i);
        }
}

#define VALUE_BATCHES (TILE_KEYS / VALUE_TEAMS / VALUE_LOADS) /* for each held chunk; they count on through those */

INLINE int value_team(void) { return (uint)block_thread() / VALUE_SHARERS; }
INLINE int held_chunk(int c) { return c * VALUE_SHARERS + (uint)block_thread() % VALUE_SHARERS; }
INLINE int value_seat(uint batch, int i)
{
    return (batch % VALUE_BATCHES * VALUE_TEAMS + value_team()) * VALUE_LOADS + i;
}

INLINE void fetch_values(tile *t, const job *j, const segment *s, uint batch)
{
    const tensor v = key_source(j, &j->v, s);
    FOR_UNROLLED (i, VALUE_LOADS)
        t->values[i] = fetch(&v, t->memory->v_rows[value_seat(batch, i)], held_chunk(batch / VALUE_BATCHES) * CHUNK,
                             VALUE_SHARERS * CHUNK);
}

INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    if (t->q_source != (OTHER_Q && s->other))
        take_queries(t, j, b, s);
    locate_keys(t, j, b, s);
    barrier(CLK_LOCAL_MEM_FENCE);

    const tensor source = key_source(j, &j->k, s);
    float sums[TEAM_KEYS][BLOCK_ROWS];
    FOR_UNROLLED (k, TEAM_KEYS)
        FOR_BLOCK_ROWS (row)
            sums[k][row] = 0.0f;
    FOR_ROLLED (batch, KEY_CHUNKS / BATCH_CHUNKS)
        score_batch(sums, t, &source, batch * BATCH_CHUNKS * KEY_SHARERS + key_sharer());
    FOR_UNROLLED (k, TEAM_KEYS)
        FOR_BLOCK_ROWS (row)
            t->memory->operands.walking.partial_scores[row][team_key(k)][key_sharer()] = sums[k][row];
    fetch_values(t, j, s, 0);
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_KEYS (k)
        FOR_ROWS (r) {
            t->scores[k][r] = 0.0f;
            FOR_UNROLLED (i, KEY_SHARERS)
                t->scores[k][r] += t->memory->operands.walking.partial_scores[own_row(r)][own_seat(k)][i];
        }
    spoil_bad_pages(t);
}

INLINE void tile_accumulate(tile *t, bool raised, const lanes rescale[OWN_ROWS], const job *j, const block *b,
                            const segment *s)
{
    FOR_ROWS (r) {
        FOR_KEYS (k)
            t->memory->operands.walking.weights[own_seat(k)][own_row(r)] = t->scores[k][r];
        if (leads_row())
            t->memory->operands.walking.rescale[own_row(r)] = rescale[r];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_UNROLLED (c, HELD_CHUNKS) {
        float4 sums[BLOCK_ROWS];
        FOR_BLOCK_ROWS (row)
            sums[row] = 0.0f;
        FOR_ROLLED (n, VALUE_BATCHES) {
            const int batch = c * VALUE_BATCHES + n;
            FOR_UNROLLED (i, VALUE_LOADS) {
                const float4 value = unpack_value(t, j, t->values[i], value_seat(batch, i), held_chunk(c) * CHUNK);
                FOR_BLOCK_ROWS (row)
                    sums[row] += t->memory->operands.walking.weights[value_seat(batch, i)][row] * value;
            }
            if (batch + 1 < HELD_CHUNKS * VALUE_BATCHES)
                fetch_values(t, j, s, batch + 1);
        }
        FOR_BLOCK_ROWS (row)
            t->o[c][row] = t->o[c][row] * t->memory->operands.walking.rescale[row] + sums[row];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void tile_store(tile *t, const softmax *sm, const job *j, const block *b)
{
    FOR_UNROLLED (c, HELD_CHUNKS)
        FOR_BLOCK_ROWS (row)
            t->memory->operands.partial_o[value_team()][row][held_chunk(c)] = t->o[c][row];
    barrier(CLK_LOCAL_MEM_FENCE);

    float4 o[OWN_CHUNKS][OWN_ROWS];
    FOR_UNROLLED (own, OWN_CHUNKS)
        FOR_ROWS (r) {
            o[own][r] = 0.0f;
            FOR_UNROLLED (team, VALUE_TEAMS)
                o[own][r] += t->memory->operands.partial_o[team][own_row(r)][own * ACROSS + across()];
        }
    store_rows(o, sm, j, b);
}

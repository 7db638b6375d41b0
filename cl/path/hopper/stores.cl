/* How a consumer stores a finished block. Its tensor core idles meanwhile, so the usual case has a fast way. */
#if LOOP_ATTEND

/* The general way. Neighbouring lanes trade pairs of columns, so that each stores four in a row and four lanes fill a
 * 32-byte sector. */
INLINE void store_row(tile *t, int r, const job *j, const row_end *end, bool live, bool plain)
{
    const bool odd = lane_id() % 2;
    FOR_UNROLLED (step, PADDED_V_DIM / STEP) {
        const float2 left = (float2)(t->o[4 * step][r], t->o[4 * step + 1][r]);
        const float2 right = (float2)(t->o[4 * step + 2][r], t->o[4 * step + 3][r]);
        const float2 given = odd ? left : right;
        const float2 taken = (float2)(from_lane_xor(given.x, 1), from_lane_xor(given.y, 1));
        if (live)
            row_store(j, end, step * STEP + (odd ? 8 : 0) + (lane_id() & 2) * 2,
                      odd ? (float4)(taken, right) : (float4)(left, taken), plain);
    }
}

#if COPIES_OUT
/* The fast way: into a tile in local memory, which the copy engine then stores, dropping what lies outside. */
INLINE void copy_block(tile *t, const row_end ends[OWN_ROWS], uint staging, uint consumer, const job *j, const block *b)
{
    const bool leads = thread_id() % WARPGROUP == 0;
    PTX("cp.async.bulk.wait_group.read 0;" : : : "memory"); /* the previous block has left the tile */
    named_wait(OWN_BARRIER(consumer), WARPGROUP);
    FOR_UNROLLED (step, PADDED_V_DIM / STEP) {
        uint pairs[4];
        FOR_UNROLLED (i, 4) {
            const int c = 4 * step + i / 2 * 2, r = i % 2;
            pairs[i] = pack_pair(t->o[c][r] * ends[r].own, t->o[c + 1][r] * ends[r].own, j->out.format.type);
        }
        PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
            :
            : "r"(staging + matrix_row(step)), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
            : "memory");
    }
    fence_async_proxy();
    named_wait(OWN_BARRIER(consumer), WARPGROUP);

    FOR_UNROLLED (panel, V_PANELS)
        PTX("{.reg .pred p; setp.ne.s32 p, %6, 0;"
            "@p cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];}"
            :
            : "l"((ulong)tensor_map(j, OUT_MAP)), "r"(panel * PANEL_COLUMNS), "r"(b->head), "r"(b->token),
              "r"(b->batch), "r"(staging + panel * Q_PANEL_BYTES), "r"((int)leads)
            : "memory");
    PTX("cp.async.bulk.commit_group;" : : : "memory");
}
#endif

/* Local memory must outlive the copies that read it. */
INLINE void finish_stores(const job *j)
{
    if (COPIES_OUT)
        PTX("cp.async.bulk.wait_group.read 0;" : : : "memory");
}

INLINE void tile_store(tile *t, softmax *sm, local ring *memory, uint consumer, const job *j, const block *b)
{
    share_sums(t, sm->l);
    place places[OWN_ROWS];
    row_end ends[OWN_ROWS];
    FOR_ROWS (r)
        places[r] = place_of(j, b, own_row(r));

    if (is_plain_result(j)) {
        FOR_ROWS (r)
            ends[r] = row_close(j, b->batch, places[r].head, places[r].token, sm->m[r], sm->l[r]);
#if COPIES_OUT
        copy_block(t, ends, local_address(memory->out[consumer]), consumer, j, b);
#else
        FOR_ROWS (r)
            store_row(t, r, j, &ends[r], places[r].live, true);
#endif
    } else {
        FOR_ROWS (r) {
            const int row = places[r].live ? own_row(r) : 0; /* a padding row must not read outside the state */
            const place p = place_of(j, b, row);
            ends[r] = row_close(j, b->result_batch, p.head, p.token, sm->m[r], sm->l[r]);
        }
        FOR_ROWS (r)
            store_row(t, r, j, &ends[r], places[r].live, false);
        sync_warp();
    }
    FOR_ROWS (r)
        if (places[r].live && leads_row())
            row_store_summary(j, &ends[r]);
}
#endif

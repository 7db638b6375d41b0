/* How a consumer stores a finished block. Its tensor core idles meanwhile, so the usual case has a fast way. */
#if LOOP_ATTEND

#if COPIES_OUT
/* Into a tile in local memory, which the copy engine then stores, dropping what lies outside. */
INLINE void copy_block(tile *t, const row_end ends[OWN_ROWS], uint staging, const job *j, const block *b)
{
    const bool leads = thread_id() % WARPGROUP == 0;
    wait_for_stores(); /* the previous block has left the tile */
    sync_block();
    FOR_UNROLLED (step, PADDED_V_DIM / STEP) {
        uint pairs[4];
        FOR_UNROLLED (i, 4) {
            const int c = 4 * step + i / 2 * 2, r = i % 2;
            pairs[i] = pack_pair(t->o[c][r] * ends[r].own, t->o[c + 1][r] * ends[r].own, j->out.format.type);
        }
        store_matrices(staging + matrix_row(step), pairs);
    }
    fence_async_proxy();
    sync_block();

    FOR_UNROLLED (panel, V_PANELS)
        store_panel(tensor_map(j, OUT_MAP), panel * PANEL_COLUMNS,
                    (int3)(b->head, sequence_of(j, b->batch).out_first + b->token, b->batch),
                    staging + panel * Q_PANEL_BYTES, leads);
    commit_stores();
}
#endif

/* Local memory must outlive the copies that read it. */
INLINE void finish_stores(const job *j)
{
    if (COPIES_OUT)
        wait_for_stores();
}

INLINE void tile_store(tile *t, softmax *sm, local ring *memory, uint consumer, const job *j, const block *b)
{
    share_sums(t, sm->l);
    row_end ends[OWN_ROWS];

    /* The rows that pad a block may be those of another sequence, or of another group of heads. */
    const bool overruns = (PLANNED && b->tokens < j->grid.block_tokens) || b->head + j->grid.pack - 1 > last_head(j, b);
    if (is_plain_result(j) && b->part == WHOLE && !(COPIES_OUT && overruns)) {
        FOR_ROWS (r)
            ends[r] = block_row_close(j, b, place_of(j, b, own_row(r)), sm->m[r], sm->l[r]);
#if COPIES_OUT
        copy_block(t, ends, local_address(memory->out[consumer]), j, b);
#else
        store_rows(t, j, b, ends, true);
#endif
        store_summaries(j, b, ends);
    } else {
        close_rows(sm, j, b, ends);
        store_rows(t, j, b, ends, false);
        sync_warp();
        store_summaries(j, b, ends);
    }
}
#endif

#include "model/kv_snap.h"

#include "model/cache_checks.h"
#include "model/kv_attend.h"
#include "model/score_options.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <farattn/kv.h>
#include <inttypes.h>

enum { DEFAULT_WINDOW = 32 };

static far_key_selection selection_of(const far_snap_options *snap, far_tensor scores, far_tensor kept)
{
    return (far_key_selection){scores, kept, FAR_SET(snap->window), snap->pool_width, snap->max_pool};
}

static far_status check_options(const far_kv_cache *cache)
{
    const far_snap_options *snap = &cache->options.snap;
    FAR_REQUIRE(!cache->options.device_budget, "snap.keep and device_budget are both set; SnapKV stays on the device");
    FAR_REQUIRE(snap->window >= 1 && snap->window < snap->keep,
                "snap.window is %" PRId64 ", but must be at least 1, and below snap.keep, %" PRId64, snap->window,
                snap->keep);

    /* The core is the judge of the pooling. */
    const far_key_selection empty = selection_of(snap, (far_tensor){.type = FAR_F32, .shape = {0, 1, snap->keep, 1}},
                                                 (far_tensor){.type = FAR_I32, .shape = {0, 1, snap->keep, 1}});
    return far_select_keys(cache->context, &empty, &(far_call){.prepare = true});
}

static far_status make_ramp(far_kv_cache *cache)
{
    int32_t entries[FAR_RAMP_TOKENS];
    for (int32_t i = 0; i < FAR_RAMP_TOKENS; i++)
        entries[i] = i;
    cache->snap.ramp = (far_tensor){.type = FAR_I32, .shape = {1, 1, FAR_RAMP_TOKENS, 1}};
    return far_kv_constant(cache->context, entries, &cache->snap.ramp);
}

far_status far_kv_snap_open(far_kv_cache *cache)
{
    far_kv_cache_options *o = &cache->options;
    if (!o->snap.keep) {
        FAR_REQUIRE(!o->snap.window && !o->snap.pool_width && !o->snap.max_pool,
                    "snap.keep is 0, which turns SnapKV off, so the rest of snap must be left out");
        return FAR_OK;
    }
    if (!o->snap.window)
        o->snap.window = DEFAULT_WINDOW;
    FAR_TRY(check_options(cache));
    FAR_TRY(make_ramp(cache));
    return far_tensor_alloc(cache->context, FAR_I32, (const int64_t[]){o->batch, o->heads, o->snap.keep, 1},
                            &cache->snap.kept);
}

void far_kv_snap_close(far_kv_cache *cache)
{
    far_kv_snap_give_back(cache);
    far_tensor_free(&cache->snap.kept);
    far_tensor_free(&cache->snap.ramp);
}

far_status far_kv_snap_check_step(const far_kv_cache *cache, const far_attention *step, bool compresses)
{
    const char *option = step->sparse && cache->prompt ? "sparse" : far_first_option(step, FAR_BY_KEY_INDEX);
    FAR_REQUIRE(!option, "%s is set, but it goes by a key's index, which SnapKV changes", option);

    const int64_t queries = far_is_given(&step->q) ? step->q.shape[FAR_TOKENS] : 0, window = cache->options.snap.window;
    FAR_REQUIRE(!compresses || queries >= window,
                "q has %" PRId64 " tokens, but compressing the prompt takes its last snap.window queries, %" PRId64,
                queries, window);
    return FAR_OK;
}

far_status far_kv_snap_borrow(far_kv_cache *cache, const far_attention *step)
{
    const far_kv_cache_options *o = &cache->options;
    const int64_t heads = step->q.shape[FAR_HEADS], keys = step->k.shape[FAR_TOKENS];
    const int64_t *held = cache->snap.scores.shape;
    if (heads <= held[FAR_HEADS] && keys <= held[FAR_TOKENS])
        return FAR_OK;
    far_kv_snap_give_back(cache);
    FAR_TRY(far_state_alloc(cache->context, (const int64_t[]){o->batch, heads, o->snap.window, o->v_dim},
                            &cache->snap.window_state));
    return far_tensor_alloc(cache->context, FAR_F32, (const int64_t[]){o->batch, heads, keys, 1}, &cache->snap.scores);
}

void far_kv_snap_give_back(far_kv_cache *cache)
{
    far_state_free(&cache->snap.window_state);
    far_tensor_free(&cache->snap.scores);
}

/* Each key's weight under the window's queries, in their dense causal softmax whatever the step's own mask. */
static far_status score_keys(far_kv_cache *cache, far_chain *chain, const far_attention *prompt,
                             const far_tensor *scores)
{
    const int64_t heads = prompt->q.shape[FAR_HEADS], window = cache->options.snap.window;
    const far_state *room = &cache->snap.window_state;
    far_state state = {far_tensor_slice(room->m, FAR_HEADS, 0, heads), far_tensor_slice(room->l, FAR_HEADS, 0, heads),
                       far_tensor_slice(room->o, FAR_HEADS, 0, heads)};
    far_attention stage = *prompt;
    stage.q = far_tensor_slice(prompt->q, FAR_TOKENS, prompt->q.shape[FAR_TOKENS] - window, window);
    stage.out = stage.lse = stage.matrix = (far_tensor){0};
    stage.matrix_kind = FAR_WEIGHTS;
    stage.causal = true;
    stage.sparse = NULL;

    FAR_TRY(far_chain_link(chain, far_stages_begin(cache->context, &state, far_chain_next(chain))));
    FAR_TRY(far_chain_link(chain, far_stages_append(cache->context, &state, &stage, far_chain_next(chain))));
    return far_chain_link(chain, far_stages_scores(cache->context, &state, &stage, scores, far_chain_next(chain)));
}

far_status far_kv_snap_choose(far_kv_cache *cache, far_chain *chain, const far_attention *step, int64_t first_head)
{
    const int64_t heads = step->q.shape[FAR_HEADS];
    const far_attention prompt = far_kv_over_rows(&cache->options, *step, (far_kv_rows){step->k, step->v});
    const far_tensor scores = far_tensor_slice(far_tensor_slice(cache->snap.scores, FAR_HEADS, 0, heads), FAR_TOKENS, 0,
                                               step->k.shape[FAR_TOKENS]);
    const far_key_selection selection =
        selection_of(&cache->options.snap, scores, far_tensor_slice(cache->snap.kept, FAR_HEADS, first_head, heads));

    FAR_TRY(far_chain_link(chain, far_attend(cache->context, &prompt, far_chain_next(chain))));
    FAR_TRY(score_keys(cache, chain, &prompt, &scores));
    return far_chain_link(chain, far_select_keys(cache->context, &selection, far_chain_next(chain)));
}

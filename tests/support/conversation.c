#include "conversation.h"

#include <integers.h>
#include <math.h>

const cache_kind cache_kinds[CACHE_KINDS] = {
    [GROWING] = {"growing"},
    [HEADS_APART] = {"heads apart", .buffer_tokens = 460},
    [SPANNING] = {"spanning", .buffer_tokens = 70},
    [ON_HOST] = {"on the host", .budget_tokens = 1300},
    [ON_HOST_IN_PIECES] = {"on the host in pieces", .buffer_tokens = 70, .budget_tokens = 130},
    [SNAPPED] = {"snapped", .snap = {50, 16}},
    [SNAPPED_SPANNING] = {"snapped and spanning", .buffer_tokens = 40, .snap = {50, 16}},
};

static void destroy_cache(void *resource)
{
    far_kv_cache *cache = resource;
    far_kv_cache_destroy(&cache);
}

far_kv_cache_options cache_options(const test_case *spec, cache_kind kind, far_kv_cache_options options)
{
    const test_case *s = spec;
    far_kv_cache_options *o = &options;
    OR_DEFAULT(o->type, s->k.type);
    OR_DEFAULT(o->v_type, o->type);
    o->batch = s->batch;
    o->heads = s->heads;
    o->kv_heads = s->kv_heads;
    o->dim = s->dim;
    o->v_dim = s->v_dim;
    o->v_in_k = s->v_in_k;
    o->snap = kind.snap;

    const uint64_t key = far_type_bytes(o->type, s->batch * s->dim);
    const uint64_t value = s->v_in_k ? 0 : far_type_bytes(o->v_type, s->batch * s->v_dim);
    o->max_buffer_bytes = (uint64_t)kind.buffer_tokens * (key > value ? key : value);
    o->device_budget = (uint64_t)kind.budget_tokens * (key + value);
    return options;
}

far_kv_cache *cache_create(far_context *context, far_kv_cache_options options)
{
    far_kv_cache *cache = NULL;
    expect_ok(far_kv_cache_create(context, &options, &cache));
    defer(destroy_cache, cache);
    return cache;
}

conversation conversation_describe(test_case inputs, cache_kind kind, far_kv_cache_options options)
{
    const test_problem problem = problem_create(inputs);
    return (conversation){problem, cache_options(&problem.spec, kind, options), kind.part_heads};
}

void conversation_open(conversation *self, far_context *context)
{
    self->context = context;
    self->cache = cache_create(context, self->options);
}

conversation usual_conversation(far_context *context, cache_kind kind, int64_t tokens)
{
    const test_case inputs = {kind.name, tokens, tokens, {.causal = true}, .heads = 6, .kv_heads = 3};
    conversation self = conversation_describe(inputs, kind, (far_kv_cache_options){0});
    conversation_open(&self, context);
    return self;
}

int64_t position_of(const conversation *self) { return far_kv_cache_describe(self->cache).position; }

static far_attention slice_step(far_attention step, int axis, int64_t first, int64_t count, int64_t group)
{
    far_tensor *tensors[] = {&step.k, &step.v, &step.q, &step.out, &step.lse};
    for (int i = 0; i < COUNT(tensors); i++) {
        const int64_t times = i < 2 ? 1 : group;
        if (tensors[i]->type != FAR_NO_TYPE)
            *tensors[i] = far_tensor_slice(*tensors[i], axis, first * times, count * times);
    }
    return step;
}

far_attention step_of(const conversation *self, int64_t first, int64_t count)
{
    far_attention whole = self->problem.call;
    if (self->options.v_in_k)
        whole.v = (far_tensor){0};
    return slice_step(whole, FAR_TOKENS, first, count, 1);
}

far_attention heads_of(const conversation *self, far_attention step, int64_t first_kv_head, int64_t count)
{
    return slice_step(step, FAR_HEADS, first_kv_head, count, self->options.heads / self->options.kv_heads);
}

far_attention closing_step(const conversation *self)
{
    far_attention step = self->problem.call;
    const int64_t first = position_of(self), count = self->problem.spec.keys - first;
    step.k = far_tensor_slice(step.k, FAR_TOKENS, first, count);
    step.v = far_tensor_slice(step.v, FAR_TOKENS, first, count);
    return step;
}

far_status try_next(const conversation *self, int64_t count, const far_call *call)
{
    const far_attention step = step_of(self, position_of(self), count);
    return far_kv_cache_step(self->cache, &step, call);
}

static void feed_in_parts(const conversation *self, int64_t count, const far_call *call)
{
    const int64_t position = position_of(self), kv_heads = self->options.kv_heads;
    for (int64_t first = 0; first < kv_heads; first += self->part_heads) {
        const far_attention part =
            heads_of(self, step_of(self, position, count), first, smaller(self->part_heads, kv_heads - first));
        ck_assert_int_eq(position_of(self), position);
        expect_ok(far_kv_cache_step_heads(self->cache, first, &part, call));
    }
}

far_report feed(const conversation *self, int64_t count, far_call call)
{
    far_report report = {0};
    call.report = &report;
    const int64_t before = position_of(self);
    if (self->part_heads)
        feed_in_parts(self, count, &call);
    else
        expect_ok(try_next(self, count, &call));
    ck_assert_int_eq(position_of(self), before + (call.prepare ? 0 : count));
    return report;
}

void feed_the_rest(const conversation *self) { feed(self, self->problem.spec.keys - position_of(self), (far_call){0}); }

void store_only(const conversation *self, int64_t count)
{
    const far_attention step = step_of(self, position_of(self), count);
    expect_ok(far_kv_cache_step(self->cache, &(far_attention){.k = step.k, .v = step.v}, NULL));
}

static test_array converted(const test_array *input, far_type type, far_optional_real scale)
{
    const test_array stored = array_create(input->name, type, input->tensor.shape, PADDED);
    for (size_t i = 0; i < array_bytes(input) / sizeof(float); i++)
        stored.values[i] = input->values[i] / (float)reference_factor(scale);
    array_write(&stored);
    return stored;
}

/* The problem with K and V as the cache should store them. */
static test_problem as_stored(const conversation *self)
{
    const far_kv_cache_options *o = &self->options;
    test_problem p = self->problem;
    p.k = converted(&p.k, o->type, o->k_scale);
    p.v = converted(&p.v, o->v_type, o->v_in_k ? o->k_scale : o->v_scale);
    p.call.k = p.k.tensor;
    p.call.v = p.v.tensor;
    p.call.k_scale = o->k_scale;
    p.call.v_scale = o->v_in_k ? o->k_scale : o->v_scale;
    return p;
}

/* The position of each stored token, as [batch, stored heads, tokens]. */
static int32_t *stored_positions(const conversation *self)
{
    const far_kv_cache_info info = far_kv_cache_describe(self->cache);
    const int64_t heads = self->options.batch * info.stored_heads, keep = info.kept.shape[FAR_TOKENS];
    int32_t *kept = test_memory((size_t)(heads * keep), sizeof *kept);
    int32_t *positions = test_memory((size_t)(heads * info.tokens), sizeof *positions);
    if (keep)
        expect_ok(far_tensor_download(self->context, &info.kept, FAR_I32, kept));
    for (int64_t head = 0; head < heads; head++)
        for (int64_t i = 0; i < info.tokens; i++)
            positions[head * info.tokens + i] =
                i < keep ? kept[head * keep + i] : (int32_t)(i + info.position - info.tokens);
    return positions;
}

static void expect_rows(const test_array *read, const test_array *expected, int64_t first, const int32_t *positions)
{
    const int64_t *shape = read->tensor.shape, copies = shape[FAR_HEADS] / expected->tensor.shape[FAR_HEADS];
    array_read(read);
    for (int64_t row = 0; row < array_rows(read); row++) {
        const int64_t head = row / shape[FAR_TOKENS], index = first + row % shape[FAR_TOKENS];
        const int32_t position = positions[head * (first + shape[FAR_TOKENS]) + index];
        const float *stored = array_row(expected, head / shape[FAR_HEADS], head % shape[FAR_HEADS] / copies, position);
        for (int64_t d = 0; d < shape[FAR_DIM]; d++)
            if (read->values[row * shape[FAR_DIM] + d] != stored[d])
                ck_abort_msg("%s of head %d does not hold position %d at %d", read->name, (int)head, position,
                             (int)index);
    }
}

/* Reads the tokens from `first` on. */
static void expect_contents(const conversation *self, const test_problem *stored, int64_t first,
                            const int32_t *positions)
{
    const far_kv_cache_options *o = &self->options;
    const far_kv_cache_info info = far_kv_cache_describe(self->cache);
    const int64_t heads = info.stored_heads, count = info.tokens - first;
    const test_array k = array_create("stored k", o->type, SHAPE(o->batch, heads, count, o->dim), PADDED);
    const test_array v = array_create("stored v", o->v_type, SHAPE(o->batch, heads, count, o->v_dim), TOKEN_MAJOR);
    expect_ok(far_kv_cache_read(self->cache, first, &k.tensor, o->v_in_k ? NULL : &v.tensor, NULL));
    expect_ok(far_finish(self->context));
    expect_rows(&k, &stored->k, first, positions);
    if (!o->v_in_k)
        expect_rows(&v, &stored->v, first, positions);
}

/* The pooled weights of the prompt's keys before the window, under the window's queries. */
static double *snap_scores(const conversation *self, int64_t head, int64_t prompt)
{
    const test_problem *p = &self->problem;
    const far_snap_options *snap = &self->options.snap;
    const int64_t candidates = prompt - snap->window;
    double *scores = test_memory((size_t)p->spec.keys, sizeof *scores);
    for (int64_t query = candidates; query < prompt; query++) {
        const reference_stage stage = stage_of(p, head / p->spec.heads, head % p->spec.heads, query);
        reference_add_scores(&stage, query, reference_attend(&stage, 1, query).lse, scores);
    }

    float *weights = test_memory((size_t)candidates, sizeof *weights);
    for (int64_t key = 0; key < candidates; key++)
        weights[key] = (float)scores[key];
    const far_key_selection pooling = {.pool_width = snap->pool_width, .max_pool = snap->max_pool};
    for (int64_t key = 0; key < candidates; key++)
        scores[key] = reference_pooled_score(&pooling, weights, candidates, key);
    return scores;
}

/* Rounding may tip a close choice, so no dropped key may score more than the bound above a kept one. */
static void expect_best_kept(const conversation *self, int64_t head, int64_t prompt, const int32_t *kept)
{
    const int64_t window = self->options.snap.window, chosen = self->options.snap.keep - window;
    const double *scores = snap_scores(self, head, prompt);
    double worst_kept = HUGE_VAL, best_dropped = 0;
    int64_t found = 0;
    for (int64_t key = 0; key < prompt - window; key++) {
        if (found < chosen && kept[found] == key) {
            worst_kept = fmin(worst_kept, scores[key]);
            found++;
        } else {
            best_dropped = fmax(best_dropped, scores[key]);
        }
    }
    ck_assert_int_eq(found, chosen);
    ck_assert_double_le(best_dropped, worst_kept * (1 + reference_bound(&self->problem.call)));
    for (int64_t i = 0; i < window; i++)
        ck_assert_int_eq(kept[chosen + i], prompt - window + i);
}

/* The prompt's queries see all of it as it was given, and the later ones what was stored. */
static void judge_snapped_head(const conversation *self, const test_problem *stored, int64_t head, int64_t prompt,
                               const int32_t *kept)
{
    const test_case *s = &stored->spec;
    bool *seen = test_memory((size_t)s->keys, sizeof *seen);
    for (int64_t i = 0; i < self->options.snap.keep; i++)
        seen[kept[i]] = true;
    for (int64_t t = 0; t < s->keys; t++) {
        reference_stage stage = stage_of(t < prompt ? &self->problem : stored, head / s->heads, head % s->heads, t);
        if (t >= prompt) {
            seen[t] = true;
            stage.seen = seen;
        }
        const int64_t row = head * s->keys + t;
        const reference_row expected = reference_attend(&stage, 1, t);
        const double error = reference_error(&expected, stored->out.values + row * s->v_dim);
        const double lse_error = fabs(stored->lse.values[row] - expected.lse), bound = reference_bound(&stored->call);
        if (!(error <= bound && lse_error <= bound))
            ck_abort_msg("%s: token %d of head %d errs by %g, and its lse by %g", s->name, (int)t, (int)head, error,
                         lse_error);
    }
}

void judge_conversation(const conversation *self, int64_t prompt)
{
    const far_kv_cache_options *o = &self->options;
    const far_kv_cache_info info = far_kv_cache_describe(self->cache);
    const bool compressed = o->snap.keep && prompt >= o->snap.keep;
    ck_assert_int_eq(info.position, self->problem.spec.keys);
    ck_assert_int_eq(info.tokens, info.position - (compressed ? prompt - o->snap.keep : 0));
    ck_assert_int_eq(info.stored_heads, compressed ? o->heads : o->kv_heads);

    const test_problem stored = as_stored(self);
    const int32_t *positions = stored_positions(self);
    expect_contents(self, &stored, 0, positions);
    expect_contents(self, &stored, info.tokens / 3, positions);
    expect_inputs_untouched(&self->problem);
    if (!compressed) {
        judge(self->context, &stored, stored.spec.name);
        return;
    }
    array_read(&stored.out);
    array_read(&stored.lse);
    for (int64_t head = 0; head < o->batch * o->heads; head++) {
        expect_best_kept(self, head, prompt, positions + head * info.tokens);
        judge_snapped_head(self, &stored, head, prompt, positions + head * info.tokens);
    }
}

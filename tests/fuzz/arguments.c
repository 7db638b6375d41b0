/* Every operation, with arguments that are nearly right. Beside what the sanitizers and the mock driver look for, a
 * failure must have a message, and a call that is invalid or only prepared must enqueue nothing. */
#include "draw.h"
#include "driver.h"
#include "fuzz.h"

#include <farattn/layer.h>
#include <farattn/search.h>
#include <stdlib.h>

static far_context *context;
static whole_attention whole; /* too large to clear for each input */

/* The operation under way. */
static struct attempt {
    far_call call;
    far_report report;
    cl_event wait, done;
    int commands;
} attempt;

static const far_call *begin(void)
{
    enum { PREPARED = 1, WAITS = 2, HAS_EVENT = 4, OWN_SCRATCH = 8 };
    const uint8_t choice = draw_byte();
    attempt = (struct attempt){{.prepare = choice & PREPARED, .report = &attempt.report}, .commands = mock_commands()};
    if (choice & WAITS) {
        attempt.wait = mock_event();
        attempt.call.wait = &attempt.wait;
        attempt.call.wait_count = 1;
    }
    if (choice & HAS_EVENT)
        attempt.call.done = &attempt.done;
    if (choice & OWN_SCRATCH)
        attempt.call.scratch = mock_buffer(CL_MEM_READ_WRITE, (size_t)draw_integer(1 << 30) % (SIZE_MAX / 4) + 1);
    return &attempt.call;
}

/* For a call without a far_call. */
static bool succeeded(far_status status)
{
    EXPECT(status == FAR_OK || far_error_message()[0]);
    far_set_message("%s", "");
    return status == FAR_OK;
}

static bool ended_well(far_status status)
{
    EXPECT(mock_commands() == attempt.commands || (!attempt.call.prepare && (status != FAR_INVALID || mock_gave_up())));
    EXPECT((attempt.done != NULL) == (status == FAR_OK && attempt.call.done));
    EXPECT(attempt.report.launches >= 0 && attempt.report.scratch_bytes <= INT64_MAX);
    if (attempt.done)
        clReleaseEvent(attempt.done);
    return succeeded(status);
}

static void attend(extents e)
{
    draw_attention(e, &whole);
    const far_attention *a = &whole.call;
    if (!ended_well(far_attend(context, a, begin())))
        return;
    const far_tensor *used[] = {&a->q, &a->k, &a->v, &a->out, &a->lse, &a->bias, &a->mask, &a->matrix};
    for (size_t i = 0; i < COUNT(used); i++)
        EXPECT(!used[i]->type || lies_in_its_buffer(used[i]));
}

static far_state draw_state(const extents *e)
{
    const int64_t *rows = SHAPE(e->batch, e->heads, e->queries, 1);
    return (far_state){draw_tensor(FAR_F32, rows), draw_tensor(FAR_F32, rows),
                       draw_tensor(FAR_F32, SHAPE(e->batch, e->heads, e->queries, e->v_dim)), draw_flag()};
}

static void run_stages(extents e)
{
    draw_attention(e, &whole);
    far_attention stage = whole.call;
    if (!draw_flag())
        stage.out = stage.lse = (far_tensor){0};
    far_state state = draw_state(&e), other = draw_state(&e);
    const far_tensor scores = draw_tensor(FAR_F32, SHAPE(e.batch, e.heads, e.keys, 1));
    ended_well(far_stages_begin(context, &state, begin()));
    ended_well(far_stages_append(context, &state, &stage, begin()));
    ended_well(far_stages_merge(context, &state, &other, begin()));
    ended_well(far_stages_finish(context, &state, &whole.call.out, &whole.call.lse, begin()));
    ended_well(far_stages_scores(context, &state, &stage, &scores, begin()));
}

static void choose(extents e)
{
    draw_attention(e, &whole);
    const far_sparse *sparse = whole.call.sparse;
    const far_line_counts most = far_count_lines(whole.patterns, sparse ? sparse->pattern_count : 0, e.keys);
    const far_lines lines = {draw_tensor(FAR_I32, SHAPE(e.batch, e.heads, 1, most.columns)),
                             draw_tensor(FAR_I32, SHAPE(e.batch, e.heads, 1, most.offsets))};
    const far_tensor blocks = draw_tensor(FAR_I32, SHAPE(e.batch, e.heads, e.queries / 64, 100));
    ended_well(far_estimate_lines(context, &whole.call, &lines, begin()));
    ended_well(far_select_blocks(context, &whole.call, &blocks, begin()));
    succeeded(far_search_check(&(far_search){whole.call.q, whole.call.k, whole.call.v, whole.call.scale,
                                             (far_search_method)draw_enum(FAR_SEARCH_V2)}));
}

static void rotate(extents e)
{
    const int64_t *shape = SHAPE(e.batch, e.heads, e.keys, e.dim);
    const far_rotation r = {draw_tensor(e.k_type, shape), draw_optional_tensor(e.type, shape), draw_rope(&e),
                            draw_positions(e.batch, e.keys), draw_flag()};
    ended_well(far_rotate(context, &r, begin()));
    ended_well(far_copy(context, &r.out, &r.x, begin()));
}

static void write_kv(extents e)
{
    far_kv_write w = {draw_tensor(e.type, SHAPE(e.batch, e.kv_heads, e.keys, e.dim)),
                      draw_tensor(e.type, SHAPE(e.batch, e.kv_heads, e.keys, e.v_dim))};
    w.slots = draw_optional_tensor(FAR_I32, SHAPE(e.batch, 1, e.queries, 1));
    w.picks = draw_optional_tensor(FAR_I32, SHAPE(e.batch, e.heads, e.queries, 1));
    const int64_t pages = draw_integer(e.batch), page_size = draw_integer(e.queries);
    w.k_cache = draw_tensor(e.k_type, SHAPE(pages, e.heads, page_size, e.dim));
    w.v_cache = draw_tensor(e.k_type, SHAPE(pages, e.heads, page_size, e.v_dim));
    w.vllm_layout = draw_flag();
    w.k_scale = draw_optional_real(2);
    w.v_scale = draw_optional_real(2);
    ended_well(far_write_kv(context, &w, begin()));
}

static void select_keys(extents e)
{
    const far_key_selection s = {draw_tensor(FAR_F32, SHAPE(e.batch, e.heads, e.keys, 1)),
                                 draw_tensor(FAR_I32, SHAPE(e.batch, e.heads, e.queries, 1)), draw_optional_int(16),
                                 draw_integer(0), draw_flag()};
    ended_well(far_select_keys(context, &s, begin()));
}

static void project(extents e)
{
    const far_projection p = {draw_tensor(e.type, SHAPE(e.batch, 1, e.queries, e.dim)),
                              draw_tensor(e.type, SHAPE(1, 1, e.v_dim, e.dim)),
                              draw_optional_tensor(e.k_type, SHAPE(1, 1, 1, e.v_dim)),
                              draw_tensor(e.type, SHAPE(e.batch, 1, e.queries, e.v_dim)), draw_real(0)};
    ended_well(far_linear(context, &p, begin()));
}

static void normalise(extents e)
{
    const int64_t *shape = SHAPE(e.batch, e.heads, e.queries, e.dim), *row = SHAPE(1, e.kv_heads, 1, e.dim);
    const far_normalisation n = {draw_tensor(e.type, shape),          draw_optional_tensor(e.k_type, shape),
                                 draw_optional_tensor(e.type, row),   draw_optional_tensor(e.type, row),
                                 draw_optional_tensor(e.type, row),   draw_real(0),
                                 (far_norm)draw_enum(FAR_LAYER_NORM), draw_optional_real(1e-6)};
    ended_well(far_normalise(context, &n, begin()));
}

static void handle_tensors(extents e)
{
    enum { MAX_HOST_ELEMENTS = 1 << 12 };
    const int64_t *shape = SHAPE(e.batch, e.heads, e.queries / 64, e.dim);
    far_tensor made = {0};
    if (succeeded(far_tensor_alloc(context, e.type, shape, &made)))
        EXPECT(lies_in_its_buffer(&made));
    far_tensor_free(&made);

    const far_tensor tensor = draw_tensor(e.type, shape);
    const int axis = draw_enum(FAR_TOKENS);
    const int64_t first = draw_integer(0);
    const far_tensor slice = far_tensor_slice(tensor, axis, first, draw_integer(1));
    const int64_t elements = far_tensor_elements(&slice);
    if (elements > MAX_HOST_ELEMENTS)
        return;
    void *host = calloc(far_type_bytes(e.k_type, elements) + 1, 1);
    if (succeeded(far_tensor_upload(context, &slice, e.k_type, host)))
        EXPECT(lies_in_its_buffer(&slice));
    succeeded(far_tensor_download(context, &slice, e.k_type, host));
    free(host);
}

static void attend_tuned(extents e)
{
    far_tuning_entry entry = {{(far_path)draw_enum(FAR_PATH_GENERIC), (far_role)draw_enum(FAR_ROLE_PROMPT), e.k_type,
                               (int)e.dim, (int)e.v_dim}};
    far_shape shapes[UINT8_MAX + 1] = {0};
    size_t count = 0;
    succeeded(far_tuning_candidates(context, &entry.kernel, shapes, COUNT(shapes), &count));
    const uint8_t choice = draw_byte();
    for (int knob = 0; knob < FAR_MAX_KNOBS; knob++)
        entry.shape.knobs[knob] = (int)draw_integer(shapes[count ? choice % count : 0].knobs[knob]);
    succeeded(far_tuning_set(context, &entry, 1));
    attend(e);
}

enum { STEPS = 3 };

/* Later steps bring other numbers of tokens. */
static extents next_step(extents e)
{
    e.queries = draw_integer(1);
    e.keys = draw_integer(e.queries);
    return e;
}

static far_kv_cache *draw_cache(const extents *e)
{
    far_kv_cache_options options = {e->k_type, e->batch, e->heads, e->kv_heads, e->dim, e->v_dim};
    options.v_type = (far_type)draw_enum(FAR_NO_TYPE);
    options.v_in_k = draw_flag();
    options.k_scale = draw_optional_real(2);
    options.reserve = draw_integer(0);
    options.capacity = draw_integer(0);
    options.max_buffer_bytes = (uint64_t)draw_integer(0);
    options.device_budget = (uint64_t)draw_integer(0);
    if (draw_flag())
        options.snap = (far_snap_options){draw_integer(50), draw_integer(0), draw_integer(0), draw_flag()};
    far_kv_cache *cache = NULL;
    EXPECT(succeeded(far_kv_cache_create(context, &options, &cache)) == (cache != NULL));
    return cache;
}

static void use_cache(extents e)
{
    far_kv_cache *cache = draw_cache(&e);
    for (int step = 0; step < STEPS && cache; step++, e = next_step(e)) {
        const int64_t position = far_kv_cache_describe(cache).position;
        extents part = e;
        const bool is_part = draw_flag();
        part.heads = is_part ? draw_integer(1) : e.heads;
        part.kv_heads = is_part ? draw_integer(1) : e.kv_heads;
        draw_attention(part, &whole);
        if (draw_flag())
            whole.call.v = (far_tensor){0};
        const int64_t first = is_part ? draw_integer(step) : 0;
        if (!ended_well(is_part ? far_kv_cache_step_heads(cache, first, &whole.call, begin())
                                : far_kv_cache_step(cache, &whole.call, begin())))
            EXPECT(far_kv_cache_describe(cache).position == position);
        if (draw_flag())
            ended_well(far_kv_cache_read(cache, draw_integer(0), &whole.call.k, &whole.call.v, begin()));
        if (draw_flag())
            succeeded(far_kv_cache_truncate(cache, draw_integer(position)));
    }
    far_kv_cache_destroy(&cache);
}

static far_stream_cache *draw_stream(const extents *e)
{
    const far_stream_options options = {
        e->k_type,      e->batch,        e->heads,         e->kv_heads,  e->dim,
        e->v_dim,       draw_integer(4), draw_integer(60), draw_rope(e), draw_optional_real(0.1),
        draw_integer(0)};
    far_stream_cache *stream = NULL;
    EXPECT(succeeded(far_stream_cache_create(context, &options, &stream)) == (stream != NULL));
    return stream;
}

static void use_stream(extents e)
{
    far_stream_cache *stream = draw_stream(&e);
    for (int step = 0; step < STEPS && stream; step++, e = next_step(e)) {
        draw_attention(e, &whole);
        const far_attention *a = &whole.call;
        ended_well(far_stream_cache_step(stream, &(far_stream_step){a->q, a->k, a->v, a->out, a->lse}, begin()));
    }
    far_stream_cache_destroy(&stream);
}

static int64_t times(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

static far_parameters draw_parameters(far_type type, int64_t outputs, int64_t inputs)
{
    return (far_parameters){draw_tensor(type, SHAPE(1, 1, outputs, inputs)),
                            draw_optional_tensor(type, SHAPE(1, 1, 1, outputs))};
}

static far_layer *draw_layer(const extents *e, int64_t width)
{
    far_layer_options options = {e->heads, e->kv_heads};
    if (draw_flag()) {
        options.qkv = draw_parameters(e->type, times(times(3, e->heads), e->dim), width);
    } else {
        options.q = draw_parameters(e->type, times(e->heads, e->dim), width);
        options.k = draw_parameters(e->type, times(e->kv_heads, e->dim), width);
        options.v = draw_parameters(e->type, times(e->kv_heads, e->v_dim), width);
    }
    options.out = draw_parameters(e->type, width, times(e->heads, e->v_dim));
    if (draw_flag()) {
        options.clip_qkv = draw_real(0);
        options.qk_ln = draw_flag();
        options.qk_gn = !draw_flag();
        options.norm = (far_norm)draw_enum(FAR_LAYER_NORM);
        options.epsilon = draw_optional_real(1e-6);
        options.q_norm = options.k_norm = draw_parameters(e->type, 1, e->dim);
    }
    far_layer *layer = NULL;
    EXPECT(succeeded(far_layer_create(context, &options, &layer)) == (layer != NULL));
    return layer;
}

static void use_layer(extents e)
{
    const int64_t width = draw_integer(64);
    far_layer *layer = draw_layer(&e, width);
    far_kv_cache *cache = draw_flag() ? draw_cache(&e) : NULL;
    far_stream_cache *stream = draw_flag() ? draw_stream(&e) : NULL;
    for (int i = 0; i < STEPS && layer; i++, e = next_step(e)) {
        draw_options(&e, &whole);
        const far_rope rope = draw_rope(&e);
        far_layer_step step = {draw_tensor(e.type, SHAPE(e.batch, 1, e.queries, width)),
                               draw_tensor(e.type, SHAPE(e.batch, 1, e.queries, width)),
                               draw_optional_tensor(e.type, SHAPE(e.batch, 1, e.keys, width)),
                               whole.call,
                               draw_optional_tensor(FAR_I32, SHAPE(e.batch, 1, e.keys, 1)),
                               cache,
                               stream,
                               draw_flag() ? &rope : NULL,
                               draw_positions(e.batch, e.queries),
                               draw_positions(e.batch, e.keys)};
        if (draw_flag()) {
            step.attention.k = draw_tensor(e.k_type, SHAPE(e.batch, e.kv_heads, e.keys, e.dim));
            step.attention.v = draw_tensor(e.k_type, SHAPE(e.batch, e.kv_heads, e.keys, e.v_dim));
        }
        ended_well(far_layer_forward(layer, &step, begin()));
    }
    far_stream_cache_destroy(&stream);
    far_kv_cache_destroy(&cache);
    far_layer_destroy(&layer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const operations[])(extents) = {
        attend,    run_stages,     choose,       rotate,    write_kv,   select_keys, project,
        normalise, handle_tensors, attend_tuned, use_cache, use_stream, use_layer,
    };
    draw_from(data, size);
    void (*const operation)(extents) = operations[draw_byte() % COUNT(operations)];
    const mock_device device = draw_byte() % MOCK_DEVICES;
    const far_context_options options = {.path = (far_path)draw_enum(FAR_PATH_AUTO), .max_launch_ms = draw_real(0)};
    context = mock_open(device, options, draw_flag());
    if (!context)
        return 0;
    operation(draw_extents());
    succeeded(far_finish(context));
    mock_close(&context);
    return 0;
}

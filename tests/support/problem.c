#include "problem.h"

#include "lifetime.h"
#include "random.h"
#include "scoring.h"
#include "settings.h"

#include <math.h>

test_case case_with_defaults(test_case spec)
{
    OR_DEFAULT(spec.name, "");
    OR_DEFAULT(spec.batch, 1);
    OR_DEFAULT(spec.heads, 2);
    OR_DEFAULT(spec.kv_heads, spec.heads);
    OR_DEFAULT(spec.dim, 64);
    OR_DEFAULT(spec.v_dim, spec.dim);
    OR_DEFAULT(spec.type, FAR_F16);
    struct operand *operands[] = {&spec.q, &spec.k, &spec.v, &spec.out};
    for (int i = 0; i < 4; i++) {
        OR_DEFAULT(operands[i]->type, spec.type);
        OR_DEFAULT(operands[i]->layout, spec.layout);
        if (operands[i]->gain == 0)
            operands[i]->gain = 1;
    }
    for (int i = spec.sparse.pattern_count; i < MAX_PATTERNS; i++)
        if (spec.sparse.patterns[i].kind != FAR_DENSE)
            spec.sparse.pattern_count = i + 1;
    return spec;
}

void fill_normal(const test_array *array, const char *seed)
{
    uint64_t state = seed_from(seed, array->name);

    /* A sum of four uniform numbers is close enough, and spares a logarithm for each of many millions. */
    const size_t count = array_bytes(array) / sizeof(float);
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = next_random(&state);
        const uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
        array->values[i] = (float)(((double)sum / 0xffff - 2) * sqrt(3));
    }
}

test_array normal_array(const char *name, far_type type, const int64_t shape[FAR_AXES], array_layout layout,
                        const char *seed)
{
    const test_array array = array_create(name, type, shape, layout);
    fill_normal(&array, seed);
    array_write(&array);
    return array;
}

/* What the first dim adds to the logits of a key. */
static float logit_shift(input_values values, int64_t key)
{
    switch (values) {
    case CREEPING_LOGITS:
        return (float)key / 48;
    case RISING_LOGITS:
        return (float)key / 4;
    case JUMPING_LOGITS:
        return key % 211 == 210 ? (float)key : 0;
    case FALLING_LOGITS:
        return key == 0 ? 300 : 0;
    default:
        return -500;
    }
}

static float shaped_value(const test_case *spec, const struct operand *operand, int64_t token, int64_t d, float normal)
{
    const bool is_v = operand == &spec->v;
    switch (spec->values) {
    case UNIT_NORMAL:
        return normal;
    case RAMP:
        return is_v ? (float)(token + 1) : 0;
    case FLAT:
        return is_v ? 1 : 0;
    case OUTLIER_CHANNELS:
        return d % 29 == 3 ? 6 * normal + 12 : normal;
    default:
        if (is_v || d > 0)
            return normal;
        return operand == &spec->q ? sqrtf((float)spec->dim) : logit_shift(spec->values, token);
    }
}

static void fill_input(const test_array *input, const test_case *spec, const struct operand *operand, double scale)
{
    const float gain = operand->gain / (float)scale;
    fill_normal(input, spec->name);
    const int64_t rows = array_rows(input), tokens = input->tensor.shape[FAR_TOKENS];
    float *value = input->values;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t d = 0, token = row % tokens; d < input->tensor.shape[FAR_DIM]; d++, value++)
            *value = gain * shaped_value(spec, operand, token, d, *value);
    array_write(input);
}

static void create_inputs(test_problem *p)
{
    const test_case *s = &p->spec;
    if (s->packed_qkv) {
        const test_array qkv =
            array_create("qkv", s->type, SHAPE(s->batch, s->heads + 2 * s->kv_heads, s->keys, s->dim), TOKEN_MAJOR);
        p->q = array_slice("q", &qkv, FAR_HEADS, 0, s->heads);
        p->k = array_slice("k", &qkv, FAR_HEADS, s->heads, s->kv_heads);
        p->v = array_slice("v", &qkv, FAR_HEADS, s->heads + s->kv_heads, s->kv_heads);
    } else {
        p->q = array_create("q", s->q.type, SHAPE(s->batch, s->heads, s->queries, s->dim), s->q.layout);
        p->k = array_create("k", s->k.type, SHAPE(s->batch, s->kv_heads, s->keys, s->dim), s->k.layout);
        p->v = s->v_in_k ? array_slice("v", &p->k, FAR_DIM, 0, s->v_dim)
                         : array_create("v", s->v.type, SHAPE(s->batch, s->kv_heads, s->keys, s->v_dim), s->v.layout);
    }
    fill_input(&p->q, s, &s->q, 1);
    fill_input(&p->k, s, &s->k, reference_factor(s->options.k_scale));
    if (s->v_in_k)
        array_read(&p->v);
    else
        fill_input(&p->v, s, &s->v, reference_factor(s->options.v_scale));
}

/* Lists that the library fills are longer than they need be, so that it must pad them. */
static test_array create_lists(const test_case *s, const char *name, const list_recipe *recipe, int64_t rows,
                               int64_t most_chosen, int64_t limit)
{
    const int64_t width = recipe->style == CHOSEN ? most_chosen + 3 : recipe->count;
    const test_array lists = array_create(name, FAR_I32, SHAPE(s->batch, s->heads, rows, width), recipe->layout);
    if (recipe->style != CHOSEN)
        fill_lists(&lists, recipe, limit, s->name);
    return lists;
}

static void create_lines(test_problem *p, far_sparse *sparse)
{
    const test_case *s = &p->spec;
    const far_line_counts most = far_count_lines(sparse->patterns, sparse->pattern_count, s->keys);
    p->columns = create_lists(s, "columns", &s->sparse.columns, 1, most.columns, s->keys);
    p->offsets = create_lists(s, "offsets", &s->sparse.offsets, 1, most.offsets, s->keys);
    if (s->sparse.columns.style != CHOSEN)
        sparse->lines = (far_lines){p->columns.tensor, p->offsets.tensor};
}

static void create_blocks(test_problem *p, far_sparse *sparse, int64_t size)
{
    const test_case *s = &p->spec;
    const int64_t query_blocks = (s->queries + size - 1) / size, key_blocks = (s->keys + size - 1) / size;
    p->blocks = create_lists(s, "blocks", &s->sparse.blocks, query_blocks, key_blocks, key_blocks);
    if (s->sparse.as_mask)
        sparse->block_mask = mask_of(&p->blocks, key_blocks, s->sparse.blocks.layout).tensor;
    else if (s->sparse.blocks.style != CHOSEN)
        sparse->block_list = p->blocks.tensor;
}

far_sparse patterns_of(const test_case *spec)
{
    const int64_t count = spec->sparse.pattern_count == 1 ? 1 : spec->heads;
    far_pattern *patterns = test_memory((size_t)count, sizeof *patterns);
    for (int64_t head = 0; head < count; head++)
        patterns[head] = spec->sparse.patterns[head % spec->sparse.pattern_count];
    return (far_sparse){patterns, count};
}

static const far_sparse *create_sparse(test_problem *p)
{
    far_sparse *sparse = test_memory(1, sizeof *sparse);
    *sparse = patterns_of(&p->spec);
    for (const far_pattern *pattern = sparse->patterns; pattern < sparse->patterns + sparse->pattern_count; pattern++) {
        const far_pattern_kind kind = pattern->kind;
        if ((kind == FAR_VERTICAL_SLASH || kind == FAR_DILATED_1 || kind == FAR_DILATED_2) && !p->columns.name)
            create_lines(p, sparse);
        if (kind == FAR_BLOCK_SPARSE && !p->blocks.name)
            create_blocks(p, sparse, reference_block_size(pattern));
    }
    return sparse;
}

static const far_rerope *create_rerope(test_problem *p)
{
    const test_case *s = &p->spec;
    const rerope_case *spec = &s->rerope;
    p->q_positions = positions_create("query ids", spec->q_positions, s->batch, s->queries, s->name);
    p->k_positions = positions_create("key ids", spec->k_positions, s->batch, s->keys, s->name);
    if (spec->prepared) {
        p->distant_q = normal_array("distant_q", s->q.type, p->q.tensor.shape, spec->distant_layout, s->name);
        p->distant_k = normal_array("distant_k", s->k.type, p->k.tensor.shape, spec->distant_layout, s->name);
    } else {
        p->rope = rope_create(spec->rope, spec->tables, s->batch, s->dim, s->name);
    }
    const far_rerope rerope = {
        .window = spec->window,
        .q_positions = p->q_positions.call,
        .k_positions = p->k_positions.call,
        .rope = p->rope.call,
        .leak = spec->leak,
        .log_n_length = spec->log_n_length,
        .distant_q = p->distant_q.tensor,
        .distant_k = p->distant_k.tensor,
    };
    return test_copy(&rerope, sizeof rerope);
}

test_problem problem_create(test_case spec)
{
    test_problem p = {.spec = case_with_defaults(spec), .call = spec.options, .effort = 1};
    const test_case *s = &p.spec;
    create_inputs(&p);
    p.out = array_create("out", s->out.type, SHAPE(s->batch, s->heads, s->queries, s->v_dim), s->out.layout);
    p.lse = array_create("lse", FAR_F32, SHAPE(s->batch, s->heads, s->queries, 1), s->out.layout);

    p.call.q = p.q.tensor;
    p.call.k = p.k.tensor;
    p.call.v = p.v.tensor;
    p.call.out = p.out.tensor;
    if (!s->without_lse)
        p.call.lse = p.lse.tensor;
    if (s->sparse.pattern_count > 0)
        p.call.sparse = create_sparse(&p);
    if (s->rerope.window > 0)
        p.call.rerope = create_rerope(&p);
    add_scoring(&p);
    return p;
}

reference_stage stage_of(const test_problem *problem, int64_t batch, int64_t head, int64_t query)
{
    const int64_t kv_head = head / (problem->spec.heads / problem->spec.kv_heads);
    const reference_rerope rerope = {
        .rope = problem->rope.references ? &problem->rope.references[batch] : NULL,
        .query = query,
        .query_ids = ids_of(&problem->q_positions, batch),
        .key_ids = ids_of(&problem->k_positions, batch),
        .distant_query = broadcast_row(&problem->distant_q, batch, head, query),
        .distant_keys = broadcast_row(&problem->distant_k, batch, kv_head, 0),
    };
    return (reference_stage){
        .attention = &problem->call,
        .query = array_row(&problem->q, batch, head, query),
        .keys = array_row(&problem->k, batch, kv_head, 0),
        .values = array_row(&problem->v, batch, kv_head, 0),
        .options = options_of(problem, batch, head, query),
        .rerope = rerope,
    };
}

reference_list list_of(const test_array *lists, int64_t batch, int64_t head, int64_t row)
{
    if (!lists->name)
        return (reference_list){0};
    return (reference_list){lists->entries + (array_row(lists, batch, head, row) - lists->values),
                            lists->tensor.shape[FAR_DIM]};
}

reference_head head_of(const test_problem *problem, int64_t batch, int64_t head)
{
    const test_case *spec = &problem->spec;
    return (reference_head){
        .pattern = spec->sparse.patterns[head % spec->sparse.pattern_count],
        .queries = spec->queries,
        .keys = spec->keys,
        .columns = list_of(&problem->columns, batch, head, 0),
        .offsets = list_of(&problem->offsets, batch, head, 0),
        .blocks = list_of(&problem->blocks, batch, head, 0),
    };
}

far_attention without_outputs(far_attention call)
{
    call.out = call.lse = (far_tensor){0};
    return call;
}

test_state state_create(const test_problem *problem, array_layout layout)
{
    test_state made = {
        array_create("m", FAR_F32, problem->lse.tensor.shape, layout),
        array_create("l", FAR_F32, problem->lse.tensor.shape, layout),
        array_create("o", FAR_F32, problem->out.tensor.shape, layout),
    };
    made.state = (far_state){made.m.tensor, made.l.tensor, made.o.tensor};
    return made;
}

test_array scores_create(const test_problem *problem, array_layout layout)
{
    const test_case *spec = &problem->spec;
    return array_create("scores", FAR_F32, SHAPE(spec->batch, spec->heads, spec->keys, 1), layout);
}

bool path_decodes_exactly(far_path path) { return path == FAR_PATH_GENERIC || path == FAR_PATH_CPU; }

/* Whether the library copies K and V to its scratch, as plain aligned rows, and reads them there alone. */
static bool copies_keys(const far_attention *call)
{
    const far_sequences *lists = call->sequences;
    if (call->sparse)
        return !lists && (is_quantised(call->k.type) || is_quantised(call->v.type));
    if (!call->rerope || call->rerope->distant_k.type)
        return false;
    const bool scattered = lists && (lists->page_table.type || lists->k_starts.type);
    return is_quantised(call->k.type) || (lists && lists->vllm_layout && call->k.shape[FAR_TOKENS] > 1) ||
           (scattered && call->rerope->leak != 0);
}

static bool fits_hopper(const far_tensor *tensor)
{
    return tensor->type != FAR_F32 && tensor->shape[FAR_DIM] % 8 == 0 && tensor->shape[FAR_DIM] <= 256;
}

static bool hopper_streams(const far_tensor *tensor)
{
    bool aligned = tensor->offset % 16 == 0;
    for (int axis = FAR_BATCH; axis < FAR_DIM; axis++)
        aligned &= stride_of(tensor, axis) % 8 == 0;
    return fits_hopper(tensor) && !is_quantised(tensor->type) && aligned && stride_of(tensor, FAR_DIM) == 1;
}

static bool hopper_takes_attention(const far_attention *call)
{
    if (copies_keys(call))
        return fits_hopper(&call->k) && fits_hopper(&call->v);
    const far_sequences *lists = call->sequences;
    if (lists && (lists->vllm_layout || (lists->page_table.type && call->k.shape[FAR_TOKENS] % 8 != 0)))
        return false;
    const far_tensor *distant_k = call->rerope && call->rerope->distant_k.type ? &call->rerope->distant_k : &call->k;
    return hopper_streams(&call->k) && hopper_streams(distant_k) && hopper_streams(&call->v);
}

static bool mma_streams(const far_tensor *tensor)
{
    return tensor->type != FAR_F32 && (tensor->type != FAR_BF16 || settings.sm != 75);
}

bool path_takes_attention(far_path path, const far_attention *call)
{
    if (path == FAR_PATH_MMA)
        return mma_streams(&call->k) && mma_streams(&call->v);
    return path != FAR_PATH_HOPPER || hopper_takes_attention(call);
}

bool path_takes_scores(far_path path, const far_attention *call)
{
    if (path == FAR_PATH_MMA)
        return mma_streams(&call->q);
    return path != FAR_PATH_HOPPER || hopper_streams(&call->q);
}

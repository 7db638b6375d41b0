#include "accuracy.h"

#include "integers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The reference takes about 0.4 us a pair at dim 128, so these keep the check of any workload near a second. */
enum { SAMPLED_HEADS = 4, SAMPLED_ROWS = 8, SCORED_PAIRS = 1 << 19 };

/* The first, the last and, of the rows, one between. */
enum { FEW_HEADS = 2, FEW_ROWS = 3 };

/* Of a long uneven batch, this many sequences at either end are sampled. */
enum { SAMPLED_END = 4 };

/* Keys and values are downloaded in pages, so that scattered columns need neither the whole head nor a copy each. */
enum { PAGE_KEYS = 64 };

/* One query head and its KV head, on the host. */
typedef struct head_sample {
    const job *work;
    const far_attention *attention;
    const survey *attended;
    far_context *context;
    int64_t head;       /* through the whole batch */
    int64_t rows;       /* to sample */
    int64_t first_item; /* of the piece, in its call */
    float *keys, *values, *scores, *bias;
    int32_t *mask, *positions;
    double *expected_scores;
    bool *seen; /* [keys], by the latest query */
    bool *page_loaded;
} head_sample;

/* Sample `i` of `samples`, spread evenly from the first of `count` indices to the last. */
static int64_t spread(int64_t i, int64_t samples, int64_t count)
{
    return samples > 1 ? i * (count - 1) / (samples - 1) : 0;
}

static far_tensor head_of(const head_sample *self, const far_tensor *tensor)
{
    const int64_t heads = self->attention->q.shape[FAR_HEADS], group = heads / tensor->shape[FAR_HEADS];
    const far_tensor item = far_tensor_slice(*tensor, FAR_BATCH, self->head / heads, 1);
    return far_tensor_slice(item, FAR_HEADS, self->head % heads / group, 1);
}

static outcome download(const head_sample *self, const far_tensor *tensor, int64_t first, int64_t count, float *host)
{
    const far_tensor rows = far_tensor_slice(head_of(self, tensor), FAR_TOKENS, first, count);
    return from_library(far_tensor_download(self->context, &rows, FAR_F32, host));
}

static bool lacks_page(const head_sample *self, int64_t first_key, int64_t keys)
{
    return first_key < keys && !self->page_loaded[first_key / PAGE_KEYS] &&
           memchr(self->seen + first_key, true, (size_t)smaller(PAGE_KEYS, keys - first_key));
}

/* Downloads a query, and the keys and values that it is the first to see. */
static outcome load_row(const head_sample *self, int64_t row, float *query)
{
    const far_attention *a = self->attention;
    const int64_t keys = a->k.shape[FAR_TOKENS];
    TRY(survey_seen_keys(self->attended, self->head, row, self->seen));
    for (int64_t first = 0, end = 0; first < keys; first = end + PAGE_KEYS) {
        for (end = first; lacks_page(self, end, keys); end += PAGE_KEYS)
            self->page_loaded[end / PAGE_KEYS] = true;
        const int64_t count = smaller(end, keys) - first;
        if (count == 0)
            continue;
        TRY(download(self, &a->k, first, count, self->keys + first * a->k.shape[FAR_DIM]));
        TRY(download(self, &a->v, first, count, self->values + first * a->v.shape[FAR_DIM]));
    }
    return download(self, &a->q, row, 1, query);
}

/* A query's row of a tensor that broadcasts. */
static far_tensor row_of(const head_sample *self, far_tensor tensor, int64_t row)
{
    const int64_t heads = self->attention->q.shape[FAR_HEADS],
                  indices[] = {self->head / heads, self->head % heads, row};
    for (int axis = 0; axis < FAR_DIM; axis++)
        tensor = far_tensor_slice(tensor, axis, tensor.shape[axis] > 1 ? indices[axis] : 0, 1);
    return tensor;
}

static outcome load_floats(const head_sample *self, const far_tensor *tensor, int64_t row, float *room,
                           const float **loaded)
{
    if (tensor->type == FAR_NO_TYPE)
        return DONE;
    const far_tensor own = row_of(self, *tensor, row);
    *loaded = room;
    return from_library(far_tensor_download(self->context, &own, FAR_F32, room));
}

static outcome load_options(const head_sample *self, int64_t row, float *sink_logit, reference_options *options)
{
    const far_attention *a = self->attention;
    const int64_t heads = a->q.shape[FAR_HEADS];
    *options = (reference_options){self->first_item + self->head / heads, self->head % heads};
    TRY(load_floats(self, &a->bias, row, self->bias, &options->bias));
    TRY(load_floats(self, &a->sink_logits, row, sink_logit, &options->sink_logit));
    if (a->mask.type == FAR_NO_TYPE)
        return DONE;

    /* The bytes arrive in the room of their entries, which are therefore made from the last to the first. */
    const far_tensor own = row_of(self, a->mask, row);
    TRY(from_library(far_tensor_download(self->context, &own, FAR_BOOL, self->mask)));
    for (int64_t key = own.shape[FAR_DIM] - 1; key >= 0; key--)
        self->mask[key] = ((const unsigned char *)self->mask)[key];
    options->mask = self->mask;
    return DONE;
}

static reference_rope rope_of(const far_attention *a)
{
    return reference_rope_of(a->rerope ? &a->rerope->rope : &(far_rope){0}, a->q.shape[FAR_DIM]);
}

/* The window under plain RoPE, which is ReRoPE without an end, and then the sinks that have left it, seen from the
 * cache's last slot. */
static reference_row attend_as_cache(reference_stage stage, int64_t row)
{
    const far_attention *a = stage.attention;
    const far_rerope in_stream = {INT64_MAX};
    const far_rerope in_cache = {INT64_MAX, {FAR_SET(a->sinks + a->window.value - 1), .constant = true}};
    const far_attention window = {a->q, a->k, a->v, .window = a->window, .rerope = &in_stream};
    const far_attention sinks = {a->q,
                                 far_tensor_slice(a->k, FAR_TOKENS, 0, smaller(a->sinks, a->k.shape[FAR_TOKENS])),
                                 a->v,
                                 .q_offset = FAR_SET(reference_offset(a)),
                                 .window = a->window,
                                 .complement = true,
                                 .rerope = &in_cache};

    stage.seen = NULL;
    reference_stage stages[] = {stage, stage};
    stages[0].attention = &window;
    stages[1].attention = &sinks;
    return reference_attend(stages, COUNT_OF(stages), row);
}

static outcome check_rows(const head_sample *self, double *worst)
{
    const far_attention *a = self->attention;
    float query[FAR_MAX_DIM], got[FAR_MAX_DIM], sink_logit = 0;
    const reference_rope rope = rope_of(a);
    const far_tensor *ids = &self->work->rerope.k_positions.ids;
    if (ids->buffer)
        TRY(from_library(far_tensor_download(self->context, ids, FAR_I32, self->positions)));
    const int64_t samples = smaller(self->rows, a->q.shape[FAR_TOKENS]);
    for (int64_t i = 0; i < samples; i++) {
        const int64_t row = spread(i, samples, a->q.shape[FAR_TOKENS]);
        TRY(load_row(self, row, query));
        TRY(download(self, &a->out, row, 1, got));
        reference_stage stage = {a,          query,
                                 self->keys, self->values,
                                 self->seen, .rerope = {&rope, row, .key_ids = ids->buffer ? self->positions : NULL}};
        TRY(load_options(self, row, &sink_logit, &stage.options));
        const reference_row expected =
            self->work->cache ? attend_as_cache(stage, row) : reference_attend(&stage, 1, row);
        *worst = fmax(*worst, reference_error(&expected, got));
    }
    return DONE;
}

/* A key's score takes the whole softmax of every query that sees it. Only for the last keys of a window are those few,
 * so the other keys are held to their sum, which is 1 for each query. */
static outcome check_scores(const head_sample *self, double *worst)
{
    const far_attention *a = self->attention;
    const int64_t queries = a->q.shape[FAR_TOKENS], keys = a->k.shape[FAR_TOKENS];
    const int64_t first_row = queries - smaller(queries, 1 + SCORED_PAIRS / a->window.value);
    float query[FAR_MAX_DIM];
    const reference_stage stage = {a, query, self->keys, self->values, self->seen};

    TRY(download(self, &self->work->scores, 0, keys, self->scores));
    for (int64_t row = first_row; row < queries; row++) {
        TRY(load_row(self, row, query));
        reference_add_scores(&stage, row, reference_attend(&stage, 1, row).lse, self->expected_scores);
    }

    double total = 0;
    for (int64_t key = 0; key < keys; key++)
        total += (double)self->scores[key];
    *worst = isnan(total) ? HUGE_VAL : fmax(*worst, fabs(total / (double)queries - 1));
    for (int64_t key = keys - 1; key >= 0 && (first_row == 0 || !reference_sees(a, first_row - 1, key)); key--)
        *worst = fmax(*worst, fabs((double)self->scores[key] / self->expected_scores[key] - 1));
    return DONE;
}

static outcome check_allocated_head(const head_sample *self, double *worst)
{
    TRY(check_rows(self, worst));
    return self->work->method == WITH_SCORES ? check_scores(self, worst) : DONE;
}

static outcome check_head(head_sample self, double *worst)
{
    const far_attention *a = self.attention;
    const int64_t keys = a->k.shape[FAR_TOKENS];
    self.keys = allocate(keys * a->k.shape[FAR_DIM], sizeof(float));
    self.values = allocate(keys * a->v.shape[FAR_DIM], sizeof(float));
    self.scores = allocate(keys, sizeof(float));
    self.bias = allocate(keys + 1, sizeof(float));
    self.mask = allocate(keys + 1, sizeof(int32_t));
    self.positions = allocate(keys, sizeof(int32_t));
    self.expected_scores = allocate(keys, sizeof(double));
    self.seen = allocate(keys, sizeof(bool));
    self.page_loaded = allocate(keys / PAGE_KEYS + 1, sizeof(bool));

    const bool allocated = self.keys && self.values && self.scores && self.bias && self.mask && self.positions &&
                           self.expected_scores && self.seen && self.page_loaded;
    const outcome result = allocated ? check_allocated_head(&self, worst) : FAILED;
    free(self.keys);
    free(self.values);
    free(self.scores);
    free(self.bias);
    free(self.mask);
    free(self.positions);
    free(self.expected_scores);
    free(self.seen);
    free(self.page_loaded);
    return result;
}

outcome sampled_error(const job *work, const piece *part, const survey *attended, const runner *on, double *worst)
{
    if (part->index >= SAMPLED_END && part->index < part->count - SAMPLED_END)
        return DONE;
    const int64_t samples =
        larger(smaller(on->checks_few_rows ? FEW_HEADS : SAMPLED_HEADS, attended->heads), part->count);
    head_sample head = {work,
                        &part->attention,
                        attended,
                        on->context,
                        .rows = on->checks_few_rows ? FEW_ROWS : SAMPLED_ROWS,
                        .first_item = runs_in_pieces(work) ? 0 : part->index};
    for (int64_t i = part->index; i < samples && attended->heads > 0; i += part->count) {
        head.head = spread(i, samples, attended->heads);
        TRY(check_head(head, worst));
    }
    return DONE;
}

static outcome check_rotated_row(const head_sample *self, int64_t row, double *worst)
{
    const far_attention *a = self->attention;
    float unrotated[FAR_MAX_DIM], got[FAR_MAX_DIM];
    TRY(download(self, &a->q, row, 1, unrotated));
    TRY(download(self, &a->out, row, 1, got));

    const reference_rope rope = rope_of(a);
    reference_row expected = {rope.dim, .magnitude = sqrt(reference_dot(unrotated, unrotated, rope.dim))};
    reference_rotate(&rope, (double)row, false, unrotated, expected.out);
    *worst = fmax(*worst, reference_error(&expected, got));
    return DONE;
}

outcome sampled_rotation_error(const job *work, const runner *on, double *worst)
{
    const int64_t *shape = work->attention.q.shape;
    *worst = 0;
    for (int64_t i = 0; i < SAMPLED_HEADS; i++) {
        const head_sample head = {work, &work->attention, NULL, on->context,
                                  spread(i, SAMPLED_HEADS, shape[FAR_BATCH] * shape[FAR_HEADS])};
        for (int64_t row = 0; row < SAMPLED_ROWS; row++)
            TRY(check_rotated_row(&head, spread(row, SAMPLED_ROWS, shape[FAR_TOKENS]), worst));
    }
    return DONE;
}

#include "engine/utility.h"
#include "engine/view.h"
#include "ops/band.h"
#include "ops/request.h"
#include "runtime/convert.h"
#include "runtime/workspace.h"

#include <farattn/kv.h>
#include <inttypes.h>
#include <math.h>

/* K's or V's part of a write. */
typedef struct {
    const char *name, *cache_name, *scale_name;
    int slot, cache_slot;
    const far_tensor *rows, *cache;
    far_optional_real scale;
} side;

static far_divisor divisor_of(float scale)
{
    const float power = ldexpf(1, -(int)far_min(ilogbf(scale), 126)); /* a device may lack subnormal numbers */
    return (far_divisor){.power = power, .significand = scale * power, .inverse = 1 / (scale * power)};
}

/* Sets the grid to the rows that are written: those of the picks, or else of K. */
static far_status add_picks(far_request *request, const far_kv_write *write)
{
    FAR_TRY(far_request_rows(request, "k", &write->k));
    far_grid *grid = &request->task.params.grid;
    grid->keys = grid->queries;
    if (!far_tensor_is_given(&write->picks))
        return FAR_OK;

    const int kv_heads = grid->heads;
    FAR_TRY(far_request_rows(request, "picks", &write->picks));
    FAR_REQUIRE(grid->heads == 0 || (kv_heads > 0 && grid->heads % kv_heads == 0),
                "picks has %d heads, which must be a multiple of the %d heads of k", grid->heads, kv_heads);
    grid->k_group = grid->heads ? grid->heads / kv_heads : 1;
    const far_expected expected = {
        FAR_SLOT_PICKS, "picks", FAR_READ, {write->k.shape[FAR_BATCH], grid->heads, grid->queries, 1}, "k", FAR_I32};
    return far_request_add(request, &write->picks, &expected);
}

static far_status add_slots(far_request *request, const far_kv_write *write)
{
    const far_grid *grid = &request->task.params.grid;
    far_writing *writing = &request->task.params.of.writing;
    if (!far_tensor_is_given(&write->slots)) {
        FAR_REQUIRE(!write->vllm_layout, "vllm_layout is set, but slots is missing");
        writing->slots = grid->queries;
        return FAR_OK;
    }
    const int64_t page_size = write->k_cache.shape[FAR_TOKENS];
    writing->page_size = (int)page_size;
    writing->slots = (int)far_min(write->k_cache.shape[FAR_BATCH] * page_size, FAR_MAX_ROWS);
    const far_expected expected = {FAR_SLOT_SLOTS,         "slots", FAR_READ, {grid->batches, 1, grid->queries, 1},
                                   "the rest of the call", FAR_I32};
    return far_request_add(request, &write->slots, &expected);
}

static far_status add_cache(far_request *request, const far_kv_write *write, const side *s)
{
    const far_grid *grid = &request->task.params.grid;
    const bool paged = far_tensor_is_given(&write->slots);
    const int64_t *pool = write->k_cache.shape;
    const far_expected expected = {s->cache_slot,
                                   s->cache_name,
                                   FAR_WRITE,
                                   {paged ? pool[FAR_BATCH] : grid->batches, grid->heads,
                                    paged ? pool[FAR_TOKENS] : grid->queries, s->rows->shape[FAR_DIM]},
                                   "the rest of the call",
                                   .may_be_quantised = true};
    FAR_TRY(far_request_add(request, s->cache, &expected));
    far_view *view = &request->task.params.views[s->cache_slot];
    return write->vllm_layout ? far_vllm_view(s->cache_name, s->cache, s->slot == FAR_SLOT_V, view) : FAR_OK;
}

static far_status add_side(far_request *request, const far_kv_write *write, const side *s, far_divisor *divisor)
{
    const int64_t *k = write->k.shape;
    const far_expected expected = {s->slot,  s->name,
                                   FAR_READ, {k[FAR_BATCH], k[FAR_HEADS], k[FAR_TOKENS], s->rows->shape[FAR_DIM]},
                                   "k",      .may_be_quantised = true};
    FAR_TRY(far_request_add(request, s->rows, &expected));
    FAR_TRY(add_cache(request, write, s));

    const far_type from = s->rows->type, to = s->cache->type;
    FAR_REQUIRE(far_type_is_float(from) || from == to, "%s has type %s; it must be f32, f16, bf16 or the %s of %s",
                s->name, far_type_name(from), far_type_name(to), s->cache_name);
    float scale = 1;
    FAR_TRY(far_fp8_scale(s->scale_name, s->scale, to, &scale));
    FAR_REQUIRE(!FAR_IS_SET(s->scale) || from != to, "%s is %g, but %s is %s already, and keeps its bits",
                s->scale_name, s->scale.value, s->name, far_type_name(from));
    *divisor = divisor_of(scale);
    return FAR_OK;
}

static far_status write_kv(far_request *request, const far_kv_write *write)
{
    FAR_REQUIRE(write, "write is NULL");
    const side keys = {"k",       "k_cache",       "k_scale",     FAR_SLOT_K, FAR_SLOT_K_CACHE,
                       &write->k, &write->k_cache, write->k_scale};
    const side values = {"v",       "v_cache",       "v_scale",     FAR_SLOT_V, FAR_SLOT_V_CACHE,
                         &write->v, &write->v_cache, write->v_scale};
    const bool has_values = far_tensor_is_given(&write->v) || far_tensor_is_given(&write->v_cache);
    FAR_REQUIRE(has_values || !FAR_IS_SET(write->v_scale), "v_scale is %g, but v is missing", write->v_scale.value);

    /* These only check limits, as the grid is set after them. */
    FAR_TRY(far_request_rows(request, "k_cache", &write->k_cache));
    if (has_values)
        FAR_TRY(far_request_rows(request, "v", &write->v));

    far_task *task = &request->task;
    FAR_TRY(add_picks(request, write));
    FAR_TRY(add_slots(request, write));
    FAR_TRY(add_side(request, write, &keys, &task->params.of.writing.k_scale));
    if (has_values)
        FAR_TRY(add_side(request, write, &values, &task->params.of.writing.v_scale));

    const far_grid *grid = &task->params.grid;
    if (!grid->batches || !grid->heads || !grid->queries)
        return FAR_OK;
    if (far_tensor_is_given(&write->slots) || far_tensor_is_given(&write->picks))
        FAR_TRY(far_workspace_for_faults(&request->submission, &task->buffers[FAR_SLOT_WORKSPACE]));
    return far_utility_write_kv(&request->submission, task);
}

far_status far_write_kv(far_context *context, const far_kv_write *write, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, write_kv(&request, write));
}

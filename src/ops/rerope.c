#include "ops/band.h"
#include "ops/rope_options.h"
#include "runtime/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static far_status add_distant(far_request *request, const char *name, const far_tensor *distant, const char *near_name,
                              const far_tensor *near, far_binding *binding)
{
    far_expected expected = {.name = name, .access = FAR_READ, .shape_from = near_name, .type = near->type};
    memcpy(expected.shape, near->shape, sizeof expected.shape);
    return far_request_check(request, distant, &expected, binding);
}

static far_status add_prepared(far_request *request, const far_attention *attention, far_rerope_task *task)
{
    const far_rerope *rerope = attention->rerope;
    FAR_REQUIRE(!far_rope_is_given(&rerope->rope) && rerope->leak == 0 && !rerope->log_n_length,
                "distant_q and distant_k are given, so rope, leak and log_n_length must be left out");
    FAR_REQUIRE(!far_task_is_paged(&request->task), "distant_q and distant_k are given, which pages cannot have");
    task->turner.limit = INT64_MAX;
    FAR_TRY(add_distant(request, "distant_q", &rerope->distant_q, "q", &attention->q, &task->distant_q));
    return add_distant(request, "distant_k", &rerope->distant_k, "k", &attention->k, &task->distant_k);
}

static far_status add_unrotated(far_request *request, const far_attention *attention, far_rerope_task *task)
{
    const far_rerope *rerope = attention->rerope;
    FAR_TRY(far_request_add_rope(request, &rerope->rope, attention->q.shape[FAR_DIM], &task->turner));
    FAR_REQUIRE(rerope->leak == 0 || (rerope->leak >= 1 && isfinite(rerope->leak)),
                "leak is %g; it must be 1 or more, or 0 for none", rerope->leak);
    FAR_REQUIRE(rerope->leak == 0 || !task->turner.cos.view.format.type,
                "leak is set, but tables have no positions between whole ones");
    FAR_REQUIRE(rerope->log_n_length == 0 || rerope->log_n_length >= 2,
                "log_n_length is %" PRId64 "; it must be 2 or more, or 0 for none", rerope->log_n_length);
    task->leak = rerope->leak;
    task->log_n_length = rerope->log_n_length;
    return FAR_OK;
}

/* The queries' positions, with those of the keys that they line up with as the default. */
static far_status query_positions(const far_attention *attention, far_positions *positions, bool *follow_offset)
{
    const far_positions *keys = &attention->rerope->k_positions;
    *positions = attention->rerope->q_positions;
    if (FAR_IS_SET(positions->first) || far_tensor_is_given(&positions->ids))
        return FAR_OK;

    *follow_offset = attention->sequences;
    const int64_t queries = attention->q.shape[FAR_TOKENS];
    const int64_t spare = attention->sequences ? 0 : attention->k.shape[FAR_TOKENS] - queries;
    const int64_t offset = FAR_IS_SET(attention->q_offset) ? attention->q_offset.value : spare;
    if (far_tensor_is_given(&keys->ids)) {
        FAR_REQUIRE(!attention->sequences, "q_positions must be given, as the keys of the sequences have ids");
        FAR_REQUIRE(offset >= 0 && offset <= spare && !positions->constant,
                    "q_positions must be given, as the keys have ids and not every query lines up with a key");
        positions->ids = far_tensor_slice(keys->ids, FAR_TOKENS, offset, queries);
        return FAR_OK;
    }
    positions->constant |= keys->constant;
    FAR_REQUIRE(!__builtin_add_overflow(keys->first.value, keys->constant ? 0 : offset, &positions->first.value),
                "q_offset puts the queries past any position");
    return FAR_OK;
}

static bool is_consecutive(const far_positions *positions)
{
    return !positions->constant && !far_tensor_is_given(&positions->ids);
}

static far_status add_positions(far_request *request, const far_attention *attention, far_rerope_task *task)
{
    const far_positions *keys = &attention->rerope->k_positions;
    far_positions queries = attention->rerope->q_positions;
    const far_grid *grid = &request->task.params.grid;
    const int64_t limit = is_consecutive(keys) && is_consecutive(&queries) && !attention->sequences
                              ? task->turner.limit
                              : far_min(task->turner.limit, FAR_MAX_POSITION_ID);
    const far_positions_role key_role = {"k_positions", "k_positions.ids", grid->keys, limit};
    const far_positions_role query_role = {"q_positions", "q_positions.ids", grid->queries, limit};
    FAR_TRY(far_request_add_positions(request, keys, &key_role, &task->keys));
    if (key_role.tokens == 0 && !far_tensor_is_given(&queries.ids))
        return FAR_OK; /* every row is empty, and there is no key to line up with */
    FAR_TRY(query_positions(attention, &queries, &task->queries_follow_offset));
    return far_request_add_positions(request, &queries, &query_role, &task->queries);
}

/* xPos's factors cancel in q.k, but the rotated Q and K must hold them, in their own types. */
static far_status check_xpos_range(const far_rope *rope, const far_placing *placing, far_type type, int64_t tokens)
{
    const bool narrow = type != FAR_F32 && type != FAR_BF16;
    if (rope->xpos_base == 0 || tokens == 0)
        return FAR_OK;
    if (placing->ids.view.format.type) {
        FAR_REQUIRE(!narrow, "xpos_base is set with ids, whose factors may not fit f16; use bf16 or f32");
        return FAR_OK;
    }
    const double first = (double)(placing->track.first - rope->xpos_center);
    const double last = first + (double)((tokens - 1) * placing->track.step);
    const double bits = fmax(fabs(first), fabs(last)) / rope->xpos_base * log2(1.4 / 0.4);
    FAR_REQUIRE(bits <= (narrow ? 10 : 60),
                "xPos's factors reach 2^%.0f, too much for %s; move xpos_center, or use a wider type", bits,
                far_type_name(type));
    return FAR_OK;
}

far_status far_request_attend_rerope(far_request *request, const far_attention *attention)
{
    const far_rerope *rerope = attention->rerope;
    FAR_REQUIRE(rerope->window >= 1, "rerope.window is %" PRId64 "; it must be at least 1", rerope->window);
    far_rerope_task task = {.window = rerope->window};
    const bool prepared = far_tensor_is_given(&rerope->distant_q) || far_tensor_is_given(&rerope->distant_k);
    FAR_TRY(prepared ? add_prepared(request, attention, &task) : add_unrotated(request, attention, &task));
    FAR_TRY(add_positions(request, attention, &task));
    const far_grid *grid = &request->task.params.grid;
    FAR_REQUIRE(rerope->rope.xpos_base == 0 || !task.queries_follow_offset || !request->task.batch.q_offsets.buffer,
                "xpos_base is set with q_offsets, so q_positions must be given");
    FAR_TRY(check_xpos_range(&rerope->rope, &task.keys, attention->k.type, grid->keys));
    FAR_TRY(check_xpos_range(&rerope->rope, &task.queries, attention->q.type,
                             task.queries_follow_offset ? far_max(grid->keys, grid->queries) : grid->queries));
    return far_engine_attend_rerope(&request->submission, &request->task, &task);
}
